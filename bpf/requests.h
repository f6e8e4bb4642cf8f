/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A queue's table of forwarded requests, which leads each reply back to its client. */
#ifndef WEIR_BPF_REQUESTS_H
#define WEIR_BPF_REQUESTS_H

#include "base.h"

/*
 * Requests are lost in bursts, and each burst holds a run of entries until it times out. So the
 * search for a free entry doubles its distance up to this stride, and then goes all the way round.
 */
#define PROBE_STRIDE 256

struct request_table_map {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct weir_request_table);
	__uint(max_entries, 1);
};

MAP(weir_loads, ARRAY, __u32, struct weir_load, WEIR_MAX_QUEUES);
/* Tables are large, so each is made with its queue. 6.1 allows no lock inside an inner map. */
MAP_OF_MAPS(weir_requests, struct request_table_map, WEIR_MAX_QUEUES);

/* Without a use like this, clang leaves the table's fields out of the BTF. */
__global int table_size(const struct weir_request_table *table)
{
	return sizeof(*table);
}

static __always_inline struct weir_request_table *table_of(__u32 queue)
{
	void *map = lookup(&weir_requests, queue);

	return map ? lookup(map, 0) : NULL;
}

static __always_inline struct weir_request *entry_for(struct weir_request_table *table,
						      __u32 ticket)
{
	return &table->requests[ticket % WEIR_TABLE_SIZE];
}

/* Finds a free entry and moves next_ticket past it. Returns NULL if it finds none. */
static __always_inline struct weir_request *claim_entry(struct weir_request_table *table,
							struct weir_load *load, __u64 now)
{
	for (__u32 distance = 0; distance < WEIR_TABLE_SIZE;
	     distance += distance < PROBE_STRIDE ? distance ?: 1 : PROBE_STRIDE) {
		struct weir_request *entry = entry_for(table, load->next_ticket + distance);

		if (entry->keep_until_ns <= now) {
			load->next_ticket += distance + 1;
			return entry;
		}
	}
	/* So that later searches come to every entry. */
	load->next_ticket++;
	return NULL;
}

/* Files the request under a new ticket, which it writes there. Returns false if it cannot. */
__global int remember_request(__u32 queue, __u32 type, __u32 ticket_mask,
			      struct weir_request *request)
{
	struct weir_request_table *table = table_of(queue);
	struct weir_load *load = lookup(&weir_loads, queue);
	__u64 now = bpf_ktime_get_ns();
	struct weir_request *entry;

	if (!table || !load || !request)
		return false;
	request->keep_until_ns =
		now +
		(request->state == WEIR_REQUEST_WAITING ? WEIR_REPLY_TIMEOUT_NS : WEIR_LINGER_NS);
	bpf_spin_lock(&load->lock);
	entry = claim_entry(table, load, now);
	if (entry) {
		/* An entry counts its own laps, so that its last ticket is the last to recur. */
		request->ticket = entry->state == WEIR_REQUEST_FREE ?
					  load->next_ticket - 1 :
					  entry->ticket + WEIR_TABLE_SIZE;
		request->ticket &= ticket_mask;
		*entry = *request;
		load->requests[type % WEIR_MAX_TYPES]++;
	}
	bpf_spin_unlock(&load->lock);
	return entry != NULL;
}

/* Copies out the request that holds ticket and notes its reply. Returns whether there is one. */
__global int recall_request(__u32 queue, __u32 ticket, struct weir_request *request)
{
	struct weir_request_table *table = table_of(queue);
	struct weir_load *load = lookup(&weir_loads, queue);
	__u64 now = bpf_ktime_get_ns();
	struct weir_request *entry;
	bool found;

	if (!table || !load || !request)
		return false;
	entry = entry_for(table, ticket);
	bpf_spin_lock(&load->lock);
	found = entry->state != WEIR_REQUEST_FREE && entry->ticket == ticket;
	if (found) {
		entry->state = WEIR_REQUEST_SETTLED;
		entry->keep_until_ns = now + WEIR_LINGER_NS;
		load->replies++;
		*request = *entry;
	}
	bpf_spin_unlock(&load->lock);
	return found;
}

#endif
