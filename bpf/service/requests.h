/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A queue's table of forwarded requests, which leads each reply back to its client. */
#pragma once

#include "service/order.h"
#include "service/tickets.h"

/* How many free entries a request tries, since a page may be full or an entry have no ticket left.
 */
#define FILING_TRIES 8

struct request_table_map {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct weir_request_table);
	__uint(map_flags, BPF_F_INNER_MAP); /* so that tables may differ in their pages */
	__uint(max_entries, 1);
};

MAPPABLE_ARRAY(weir_served, struct weir_served, WEIR_MAX_QUEUES);
/* Tables are large, so each is made with its queue. 6.1 allows no lock inside an inner map. */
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

static __always_inline void file_request(struct weir_errand *errand, struct weir_request *entry,
					 struct weir_load *load, struct weir_outlook *outlook)
{
	struct weir_request *request = &errand->request;
	bool waiting = request->state == WEIR_REQUEST_WAITING;
	/* Copied whole, clang would read it a byte at a time. */
	const struct weir_cost cost = { errand->cost.mean_ns, errand->cost.spread_ns };

	request->sent_ns = errand->now;
	request->keep_until_ns = errand->now + (waiting ? errand->timeout_ns : WEIR_LINGER_NS);
	request->alone = !outlook->outstanding;
	request->answered = false;
	request->has_overdue = entry->has_overdue;
	if (waiting)
		weir_note_request(outlook, &load->ledger, cost, errand->round_trip_ns, errand->now);
	request->through = load->ledger.sent;
	*entry = *request;
}

/* Tries one page, from start on. */
__global int file_in_page(struct weir_errand *errand, __u32 start)
{
	struct weir_board *board = lookup(&weir_board, 0);
	struct weir_request_table *page;
	struct weir_outlook *outlook;
	struct weir_load *load;
	bool filed = false;
	__u32 place;

	if (!errand)
		return false;
	load = lookup(&weir_loads, errand->queue);
	page = page_for(errand->queue, load, start);
	if (!page || !load || !board)
		return false;
	outlook = &board->queues[errand->queue % WEIR_MAX_QUEUES];
	bpf_spin_lock(&load->lock);
	place = find_free_entry(page, start, errand->now);
	if (place == NO_ENTRY) {
		/* So that later searches come to every entry of every page. */
		load->next_ticket = start + WEIR_TABLE_SIZE + 1;
	} else {
		load->next_ticket = start + (place - start) % WEIR_TABLE_SIZE + 1;
		place = (place | (start & -WEIR_TABLE_SIZE)) & (load->pages * WEIR_TABLE_SIZE - 1);
		filed = take_ticket(errand, page, place, load, outlook);
	}
	if (filed)
		file_request(errand, entry_for(page, place), load, outlook);
	bpf_spin_unlock(&load->lock);
	return filed;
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
	const struct weir_load *load = errand ? lookup(&weir_loads, errand->queue) : NULL;

	if (!load)
		return false;
#pragma clang loop unroll(disable)
	for (__u32 tries = 0; tries < FILING_TRIES; tries++) {
		if (file_in_page(errand, errand->unguessable ? errand->random >> (32 + tries) :
							       load->next_ticket)) {
			count_served(errand);
			return true;
		}
	}
	return false;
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
	load = lookup(&weir_loads, errand->queue);
	table = page_for(errand->queue, load, ticket);
	if (!table || !load || !board)
		return false;
	entry = entry_for(table, ticket);
	bpf_spin_lock(&load->lock);
	found = entry->state != WEIR_REQUEST_FREE && entry->ticket == ticket &&
		(entry->check == errand->check || errand->check == ANY_CHECK);
	if (found) {
		errand->first = entry->state == WEIR_REQUEST_WAITING;
		errand->request = *entry;
		if (errand->first)
			retire_request(errand, &load->ledger,
				       &board->queues[errand->queue % WEIR_MAX_QUEUES]);
		entry->state = WEIR_REQUEST_SETTLED;
		entry->keep_until_ns = errand->now + WEIR_LINGER_NS;
		entry->answered = true;
		load->replies++;
	}
	bpf_spin_unlock(&load->lock);
	if (found && !errand->request.answered && errand->request.traits & WEIR_REQUEST_ORDERED)
		note_answered(errand);
	return found;
}

/* Whether this copy of a cloned request is the one whose reply the client gets: the first to ask.
 */
__global int claim_win(__u32 queue, __u32 ticket, __u32 copy)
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
