/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Finding a request's queue and ticket by its client's address and own id. That serves the later
 * datagrams of a weir request, and a local server's reply, none of which carries the ticket.
 */
#pragma once

#include "service/requests.h"
#include "service/services.h"

struct request_id_map {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__type(key, struct weir_placement_key);
	__type(value, struct weir_placement);
	__uint(max_entries, WEIR_MAX_REQUEST_IDS);
};

/* Each service that needs one has its own map, so that a flood evicts no other's requests. */
MAP_OF_MAPS(weir_placements, ARRAY, struct request_id_map, WEIR_MAX_SERVICES);

/* Like table_size(), this only keeps the two structures' fields in the BTF. */
__global int request_id_size(const struct weir_placement_key *key,
			     const struct weir_placement *value)
{
	return sizeof(*key) + sizeof(*value);
}

static __always_inline struct weir_placement_key request_id_key(const struct weir_errand *scratch)
{
	return (struct weir_placement_key){ .client = scratch->request.client.peer,
					    .id = scratch->request.client_id };
}

__global int save_request_id(const struct weir_errand *scratch)
{
	void *map = scratch ? lookup(&weir_placements, scratch->service) : NULL;
	struct weir_placement_key key;

	if (!map)
		return 0;
	key = request_id_key(scratch);
	return (int)bpf_map_update_elem(
		map, &key,
		&(struct weir_placement){ scratch->now, scratch->queue, scratch->request.ticket },
		BPF_ANY);
}

/* Puts the queue and ticket that the request got before in the scratch area, if it got any. */
__global int find_request_id(struct weir_errand *scratch)
{
	void *map = scratch ? lookup(&weir_placements, scratch->service) : NULL;
	const struct weir_service *service = map ? lookup(&weir_services, scratch->service) : NULL;
	const struct weir_placement *known;
	struct weir_placement_key key;

	if (!service)
		return false;
	key = request_id_key(scratch);
	known = bpf_map_lookup_elem(map, &key);
	if (!known || scratch->now >= known->sent_ns + weir_timeout_ns(service))
		return false;
	scratch->queue = known->queue;
	scratch->request.ticket = known->ticket;
	scratch->request.cost_ns = 0;
	scratch->check = ANY_CHECK;
	scratch->failed = false;
	return true;
}
