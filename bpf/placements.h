/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finding a request by its client's own id: for its later parts, and for a local server's reply. */
#ifndef WEIR_BPF_PLACEMENTS_H
#define WEIR_BPF_PLACEMENTS_H

#include "requests.h"

struct weir_placement_key {
	struct weir_endpoint client;
	__u32 service;
	__u64 id;
};

struct weir_placement {
	__u64 sent_ns;
	__u32 queue;
	__u32 ticket;
};

MAP(weir_placements, LRU_HASH, struct weir_placement_key, struct weir_placement, 65536);

static __always_inline struct weir_placement_key placement_key(const struct weir_errand *errand)
{
	return (struct weir_placement_key){ errand->request.client.peer, errand->service,
					    errand->request.client_id };
}

__global int remember_placement(const struct weir_errand *errand)
{
	struct weir_placement_key key;

	if (!errand)
		return 0;
	key = placement_key(errand);
	return (int)bpf_map_update_elem(
		&weir_placements, &key,
		&(struct weir_placement){ errand->now, errand->queue, errand->request.ticket },
		BPF_ANY);
}

/* Gives the errand the queue and ticket that its request got before, if it got any. */
__global int recall_placement(struct weir_errand *errand)
{
	const struct weir_placement *known;
	struct weir_placement_key key;

	if (!errand)
		return false;
	key = placement_key(errand);
	known = bpf_map_lookup_elem(&weir_placements, &key);
	if (!known || errand->now >= known->sent_ns + WEIR_REPLY_TIMEOUT_NS)
		return false;
	errand->queue = known->queue;
	errand->request.ticket = known->ticket;
	errand->request.cost_ns = 0;
	return true;
}

#endif
