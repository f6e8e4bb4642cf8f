/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A queue's table of forwarded requests, which leads each reply back to its client. */
#ifndef WEIR_BPF_REQUESTS_H
#define WEIR_BPF_REQUESTS_H

#include "base.h"
#include "picking.h"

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

/* One request or reply on its way through. It is too large for the stack, so each CPU has one. */
struct weir_errand {
	struct weir_request request;
	struct weir_path path;
	struct weir_cost cost;
	__u64 now;
	__u32 service;
	__u32 queue;
	__u32 ticket_mask;
	__u32 round_trip_ns;
	/* Of a reply. */
	__u64 took_ns;
	__u32 unserved; /* the server handed the request back, or declined it */
	__u32 failed;	/* the server said that it could not serve it */
	__u32 first;
	__u32 backlogged; /* its request was there when the one before it ended */
};

MAP(weir_errands, PERCPU_ARRAY, __u32, struct weir_errand, 1);
MAP(weir_loads, ARRAY, __u32, struct weir_load, WEIR_MAX_QUEUES);
MAPPABLE_ARRAY(weir_served, struct weir_served, WEIR_MAX_QUEUES);
/* Tables are large, so each is made with its queue. 6.1 allows no lock inside an inner map. */
MAP_OF_MAPS(weir_requests, ARRAY, struct request_table_map, WEIR_MAX_QUEUES);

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

static __always_inline void file_request(struct weir_errand *errand, struct weir_request *entry,
					 struct weir_load *load, struct weir_outlook *outlook)
{
	struct weir_request *request = &errand->request;
	bool waiting = request->state == WEIR_REQUEST_WAITING;
	/* Copied whole, clang would read it a byte at a time. */
	const struct weir_cost cost = { errand->cost.mean_ns, errand->cost.spread_ns };

	/* An entry counts its own laps, so that its last ticket is the last to recur. */
	request->ticket = entry->state == WEIR_REQUEST_FREE ? load->next_ticket - 1 :
							      entry->ticket + WEIR_TABLE_SIZE;
	request->ticket &= errand->ticket_mask;
	request->sent_ns = errand->now;
	request->keep_until_ns = errand->now + (waiting ? WEIR_REPLY_TIMEOUT_NS : WEIR_LINGER_NS);
	request->alone = !outlook->outstanding;
	if (waiting)
		weir_note_request(outlook, &load->ledger, cost, errand->round_trip_ns, errand->now);
	request->through = load->ledger.sent;
	*entry = *request;
}

static __always_inline void count_served(const struct weir_errand *errand)
{
	struct weir_served *served = lookup(&weir_served, errand->queue);

	if (served)
		__sync_fetch_and_add(&served->requests[errand->request.type], 1);
}

/* Files the errand's request with its queue, under a new ticket. Returns false if it cannot. */
__global int remember_request(struct weir_errand *errand)
{
	struct weir_board *board = lookup(&weir_board, 0);
	struct weir_request_table *table;
	struct weir_request *entry;
	struct weir_load *load;

	if (!errand)
		return false;
	table = table_of(errand->queue);
	load = lookup(&weir_loads, errand->queue);
	if (!table || !load || !board)
		return false;
	bpf_spin_lock(&load->lock);
	entry = claim_entry(table, load, errand->now);
	if (entry)
		file_request(errand, entry, load, &board->queues[errand->queue % WEIR_MAX_QUEUES]);
	bpf_spin_unlock(&load->lock);
	if (!entry)
		return false;
	count_served(errand);
	return true;
}

static __always_inline void retire_request(struct weir_errand *errand, struct weir_ledger *ledger,
					   struct weir_outlook *outlook)
{
	const struct weir_request *request = &errand->request;
	const struct weir_reply reply = {
		errand->now,	       request->sent_ns,
		request->through,      errand->unserved ? 0 : request->cost_ns,
		errand->round_trip_ns, errand->failed
	};

	errand->took_ns = weir_service_ns(ledger, &reply);
	errand->backlogged = request->sent_ns + errand->round_trip_ns < ledger->last_reply_ns;
	weir_note_reply(outlook, ledger, &reply);
}

/* Copies the request that holds ticket into the errand, and notes its reply. False if none does. */
__global int recall_request(struct weir_errand *errand, __u32 ticket)
{
	struct weir_board *board = lookup(&weir_board, 0);
	struct weir_request_table *table;
	struct weir_request *entry;
	struct weir_load *load;
	bool found;

	if (!errand)
		return false;
	table = table_of(errand->queue);
	load = lookup(&weir_loads, errand->queue);
	if (!table || !load || !board)
		return false;
	entry = entry_for(table, ticket);
	bpf_spin_lock(&load->lock);
	found = entry->state != WEIR_REQUEST_FREE && entry->ticket == ticket;
	if (found) {
		errand->first = entry->state == WEIR_REQUEST_WAITING;
		errand->request = *entry;
		if (errand->first)
			retire_request(errand, &load->ledger,
				       &board->queues[errand->queue % WEIR_MAX_QUEUES]);
		entry->state = WEIR_REQUEST_SETTLED;
		entry->keep_until_ns = errand->now + WEIR_LINGER_NS;
		load->replies++;
	}
	bpf_spin_unlock(&load->lock);
	return found;
}

/* Whether this copy of a cloned request is the one whose reply the client gets: the first to ask.
 */
__global int claim_win(__u32 queue, __u32 ticket, __u32 copy)
{
	struct weir_request_table *table = table_of(queue);
	struct weir_load *load = lookup(&weir_loads, queue);
	struct weir_request *entry;
	bool won;

	if (!table || !load)
		return false;
	entry = entry_for(table, ticket);
	bpf_spin_lock(&load->lock);
	won = entry->ticket == ticket && (!entry->winner || entry->winner == copy);
	if (won)
		entry->winner = copy;
	bpf_spin_unlock(&load->lock);
	return won;
}

#endif
