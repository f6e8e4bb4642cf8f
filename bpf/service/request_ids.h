/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finding a request by its client's own id: for its later parts, and for a local server's reply. */
#pragma once

#include "service/requests.h"
#include "service/services.h"

struct placement_map {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__type(key, struct weir_placement_key);
	__type(value, struct weir_placement);
	__uint(max_entries, WEIR_MAX_PLACEMENTS);
};

/* A map for each service that needs one, so that a flood pushes out no other's requests. */
MAP_OF_MAPS(weir_placements, ARRAY, struct placement_map, WEIR_MAX_SERVICES);

/* For the BTF, like table_size(). */
__global int placement_size(const struct weir_placement_key *key,
			    const struct weir_placement *placement)
{
	return sizeof(*key) + sizeof(*placement);
}

static __always_inline struct weir_placement_key placement_key(const struct weir_errand *errand)
{
	return (struct weir_placement_key){ .client = errand->request.client.peer,
					    .id = errand->request.client_id };
}

__global int remember_placement(const struct weir_errand *errand)
{
	void *map = errand ? lookup(&weir_placements, errand->service) : NULL;
	struct weir_placement_key key;

	if (!map)
		return 0;
	key = placement_key(errand);
	return (int)bpf_map_update_elem(
		map, &key,
		&(struct weir_placement){ errand->now, errand->queue, errand->request.ticket },
		BPF_ANY);
}

/* Gives the errand the queue and ticket that its request got before, if it got any. */
__global int recall_placement(struct weir_errand *errand)
{
	void *map = errand ? lookup(&weir_placements, errand->service) : NULL;
	const struct weir_service *service = map ? lookup(&weir_services, errand->service) : NULL;
	const struct weir_placement *known;
	struct weir_placement_key key;

	if (!service)
		return false;
	key = placement_key(errand);
	known = bpf_map_lookup_elem(map, &key);
	if (!known || errand->now >= known->sent_ns + weir_timeout_ns(service))
		return false;
	errand->queue = known->queue;
	errand->request.ticket = known->ticket;
	errand->request.cost_ns = 0;
	errand->check = ANY_CHECK;
	errand->failed = false;
	return true;
}
