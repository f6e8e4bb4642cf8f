/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A queue's table of forwarded requests, which leads each reply back to its client. */
#pragma once

#include "service/order.h"
#include "service/tickets.h"

/* A request tries this often, since a page may be full or a free entry have no ticket left. */
#define INSERT_TRIES 8

struct request_table_map {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct weir_request_table);
	__uint(map_flags, BPF_F_INNER_MAP); /* so that tables may differ in their pages */
	__uint(max_entries, 1);
};

MAPPABLE_ARRAY(weir_served, struct weir_served, WEIR_MAX_QUEUES);
/*
 * Tables are large, so each is an inner map that is made with its queue. Linux 6.1 allows no lock
 * inside an inner map, so the table's lock is in weir_loads.
 */
MAP_OF_MAPS(weir_requests, ARRAY, struct request_table_map, WEIR_MAX_QUEUES);

/* Without a use like this, clang leaves the table's fields out of the BTF. */
__global int table_size(const struct weir_request_table *table)
{
	return sizeof(*table);
}

/* The page of the queue's table that has the ticket's entry. */
static __always_inline struct weir_request_table *
page_for(__u32 queue, const struct weir_load *load, __u32 ticket)
{
	void *map = lookup(&weir_requests, queue);

	return map && load ? lookup(map, ticket >> WEIR_TABLE_BITS & (load->pages - 1)) : NULL;
}

static __always_inline void fill_entry(struct weir_errand *scratch, struct weir_request *entry,
				       struct weir_load *load, struct weir_outlook *outlook)
{
	struct weir_request *request = &scratch->request;
	bool waiting = request->state == WEIR_REQUEST_WAITING;
	/* Copied whole, clang would read it a byte at a time. */
	const struct weir_cost cost = { scratch->cost.mean_ns, scratch->cost.spread_ns };

	request->sent_ns = scratch->now;
	request->keep_until_ns = scratch->now + (waiting ? scratch->timeout_ns : WEIR_LINGER_NS);
	request->alone = !outlook->outstanding;
	request->answered = false;
	request->has_overdue = entry->has_overdue;
	if (waiting)
		weir_note_request(outlook, &load->ledger, cost, scratch->round_trip_ns,
				  scratch->now);
	request->through = load->ledger.sent;
	*entry = *request;
}

/* Looks for a free entry in one page, from start on, and stores the request there. */
__global int insert_in_page(struct weir_errand *scratch, __u32 start)
{
	struct weir_board *board = lookup(&weir_board, 0);
	struct weir_request_table *page;
	struct weir_outlook *outlook;
	struct weir_load *load;
	bool filed = false;
	__u32 place;

	if (!scratch)
		return false;
	load = lookup(&weir_loads, scratch->queue);
	page = page_for(scratch->queue, load, start);
	if (!page || !load || !board)
		return false;
	outlook = &board->queues[scratch->queue % WEIR_MAX_QUEUES];
	bpf_spin_lock(&load->lock);
	place = find_free_entry(page, start, scratch->now);
	if (place == NO_ENTRY) {
		/* Go one page and one entry further, so that in time every entry is tried. */
		load->next_ticket = start + WEIR_TABLE_SIZE + 1;
	} else {
		load->next_ticket = start + (place - start) % WEIR_TABLE_SIZE + 1;
		place = (place | (start & -WEIR_TABLE_SIZE)) & (load->pages * WEIR_TABLE_SIZE - 1);
		filed = take_ticket(scratch, page, place, load, outlook);
	}
	if (filed)
		fill_entry(scratch, entry_for(page, place), load, outlook);
	bpf_spin_unlock(&load->lock);
	return filed;
}

static __always_inline void count_served(const struct weir_errand *scratch)
{
	struct weir_served *served = lookup(&weir_served, scratch->queue);

	if (served)
		__sync_fetch_and_add(&served->requests[scratch->request.type], 1);
}

/* Enters the request in its queue's table, under a new ticket. Returns false if it cannot. */
__global int insert_request(struct weir_errand *scratch)
{
	const struct weir_load *load = scratch ? lookup(&weir_loads, scratch->queue) : NULL;

	if (!load)
		return false;
#pragma clang loop unroll(disable)
	for (__u32 tries = 0; tries < INSERT_TRIES; tries++) {
		if (insert_in_page(scratch, scratch->unguessable ? scratch->random >> (32 + tries) :
								   load->next_ticket)) {
			count_served(scratch);
			return true;
		}
	}
	return false;
}

static __always_inline void retire_request(struct weir_errand *scratch, struct weir_ledger *ledger,
					   struct weir_outlook *outlook)
{
	const struct weir_request *request = &scratch->request;
	const struct weir_reply reply = {
		scratch->now,		request->sent_ns,
		request->through,	scratch->unserved ? 0 : request->cost_ns,
		scratch->round_trip_ns, scratch->failed
	};

	scratch->took_ns = weir_service_ns(ledger, &reply);
	scratch->backlogged = request->sent_ns + scratch->round_trip_ns < ledger->last_reply_ns;
	weir_note_reply(outlook, ledger, &reply);
}

/* Copies the ticket's request to the scratch area, and notes its reply. False if there is none. */
__global int match_reply(struct weir_errand *scratch, __u32 ticket)
{
	struct weir_board *board = lookup(&weir_board, 0);
	struct weir_request_table *table;
	struct weir_request *entry;
	struct weir_load *load;
	bool found;

	if (!scratch)
		return false;
	load = lookup(&weir_loads, scratch->queue);
	table = page_for(scratch->queue, load, ticket);
	if (!table || !load || !board)
		return false;
	entry = entry_for(table, ticket);
	bpf_spin_lock(&load->lock);
	found = entry->state != WEIR_REQUEST_FREE && entry->ticket == ticket &&
		(entry->check == scratch->check || scratch->check == ANY_CHECK);
	if (found) {
		scratch->first = entry->state == WEIR_REQUEST_WAITING;
		scratch->request = *entry;
		if (scratch->first)
			retire_request(scratch, &load->ledger,
				       &board->queues[scratch->queue % WEIR_MAX_QUEUES]);
		entry->state = WEIR_REQUEST_SETTLED;
		entry->keep_until_ns = scratch->now + WEIR_LINGER_NS;
		entry->answered = true;
		load->replies++;
	}
	bpf_spin_unlock(&load->lock);
	if (found && !scratch->request.answered && scratch->request.traits & WEIR_REQUEST_ORDERED)
		note_answered(scratch);
	return found;
}

/* Whether this copy of a cloned request was answered first. The original's entry records that. */
__global int claim_first_reply(__u32 queue, __u32 ticket, __u32 copy)
{
	struct weir_load *load = lookup(&weir_loads, queue);
	struct weir_request_table *table = page_for(queue, load, ticket);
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
