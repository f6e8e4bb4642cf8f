/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Choosing a request's ticket, so that no reply can be taken for another request's. A ticket's low
 * bits are its place in the queue's table, and its high bits, the lap, tell that entry's requests
 * apart. All of this runs under the queue's lock, so none of it may make a call.
 */
#pragma once

#include "net/siphash.h"
#include "service/order.h"

/*
 * Requests are lost in bursts, and each burst holds a run of entries until it times out. So the
 * search for a free entry doubles its distance up to this stride, and then goes all the way round.
 */
#define SEARCH_STRIDE 256
#define NO_ENTRY      0xffffffff

/*
 * An id of one byte leaves an entry only four laps, too few to spend on requests that expect no
 * reply. Those get no entry, and a ticket of the last port that just names their type.
 */
#define SHORT_ID_BITS	     8
#define FIRST_ONE_WAY_TICKET ((TICKET_PORTS - 1) << SHORT_ID_BITS)
/* With such ids, a queue that has stopped answering may use up only one lap in this time. */
#define SHORT_ID_PACE_NS 20000000ULL

static __always_inline bool has_short_ids(const struct weir_errand *scratch)
{
	return scratch->id_bits == SHORT_ID_BITS;
}

static __always_inline bool is_one_way_ticket(const struct weir_service *service, __u32 ticket)
{
	return id_bits(service) == SHORT_ID_BITS && ticket >= FIRST_ONE_WAY_TICKET;
}

static __always_inline struct weir_request *entry_for(struct weir_request_table *page, __u32 ticket)
{
	__u64 place = ticket;

	/* The verifier must see the bound on the very register that indexes. */
	barrier_var(place);
	return &page->requests[place % WEIR_TABLE_SIZE];
}

/* Returns a free entry's place in the page, or NO_ENTRY. */
static __always_inline __u32 find_free_entry(struct weir_request_table *page, __u32 start,
					     __u64 now)
{
	for (__u32 distance = 0; distance < WEIR_TABLE_SIZE;
	     distance += distance < SEARCH_STRIDE ? distance ?: 1 : SEARCH_STRIDE)
		if (entry_for(page, start + distance)->keep_until_ns <= now)
			return (start + distance) % WEIR_TABLE_SIZE;
	return NO_ENTRY;
}

static __always_inline __u32 count_bits(__u64 word)
{
	word -= word >> 1 & 0x5555555555555555ULL;
	word = (word & 0x3333333333333333ULL) + (word >> 2 & 0x3333333333333333ULL);
	return ((word + (word >> 4)) & 0x0f0f0f0f0f0f0f0fULL) * 0x0101010101010101ULL >> 56;
}

/* A mask of the laps, modulo 64, that differ from lap only in that many low bits. */
static __always_inline __u64 laps_like(__u32 lap, __u32 bits)
{
	__u32 count = 1 << weir_least(bits, 6);

	return ~0ULL >> (-count & 63) << (lap & -count & 63);
}

/* Whether the entry's last request may yet be answered, although its time is up. */
static __always_inline bool is_overdue(const struct weir_request *entry,
				       const struct weir_errand *scratch,
				       const struct weir_outlook *outlook)
{
	/* A quiet request may get a reply too, which a stalled server would not have sent yet. */
	return entry->state == WEIR_REQUEST_WAITING ||
	       (entry->state == WEIR_REQUEST_SETTLED && !entry->answered &&
		is_stalled(outlook, scratch->now));
}

/*
 * Those of laps that are safe to use. Overdue laps are freed only when half of all are overdue, and
 * then only those that have been overdue for as long as a packet can exist.
 */
static __always_inline __u64 safe_laps(struct weir_overdue *overdue, __u64 laps,
				       const struct weir_errand *scratch)
{
	bool crowded = 2 * count_bits(overdue->laps & laps) >= count_bits(laps) ||
		       !(laps & ~overdue->laps & ~overdue->older_laps);

	if (crowded &&
	    (!overdue->aged_ns ||
	     scratch->now >= overdue->aged_ns + WEIR_LIFETIME_TIMEOUTS * scratch->timeout_ns))
		*overdue = (struct weir_overdue){ .older_laps = overdue->laps,
						  .aged_ns = scratch->now };
	return laps & ~overdue->laps & ~overdue->older_laps;
}

/* Gives the request a ticket of the free entry at place. Returns false if it has none to give. */
static __always_inline bool take_ticket(struct weir_errand *scratch,
					struct weir_request_table *page, __u32 place,
					const struct weir_load *load,
					const struct weir_outlook *outlook)
{
	__u32 place_bits = WEIR_TABLE_BITS + count_bits(load->pages - 1);
	__u32 lap_bits = scratch->id_bits + WEIR_TICKET_PORT_BITS - place_bits;
	struct weir_request *entry = entry_for(page, place);
	struct weir_overdue *overdue = &page->overdue[entry - page->requests];
	__u32 lap = entry->ticket >> place_bits;
	__u64 laps;

	if (is_overdue(entry, scratch, outlook)) {
		if (has_short_ids(scratch) && load->ledger.last_reply_ns < entry->sent_ns &&
		    scratch->now < load->ledger.last_sent_ns + SHORT_ID_PACE_NS)
			return false;
		overdue->laps |= 1ULL << lap % 64;
		entry->has_overdue = entry->answered = true;
		entry->state = WEIR_REQUEST_SETTLED;
	}
	/* Counting laps puts off the reuse of a ticket the longest. Each entry starts at a random
	 * lap, which spreads requests over the ports. */
	lap = scratch->unguessable || entry->state == WEIR_REQUEST_FREE ? scratch->random : lap + 1;
	lap &= low_bits(lap_bits);
	/* The lap's top bits are the port, which order.h may have fixed. */
	if (scratch->port != ANY_PORT) {
		lap_bits -= WEIR_TICKET_PORT_BITS;
		lap = scratch->port << lap_bits | (lap & low_bits(lap_bits));
	}
	laps = laps_like(lap, lap_bits);
	if (has_short_ids(scratch) && place >= FIRST_ONE_WAY_TICKET % WEIR_TABLE_SIZE)
		laps &= ~(1ULL << FIRST_ONE_WAY_TICKET / WEIR_TABLE_SIZE);
	if (entry->has_overdue)
		laps = safe_laps(overdue, laps, scratch);
	if (!laps) {
		if (scratch->port == ANY_PORT)
			entry->keep_until_ns =
				overdue->aged_ns + WEIR_LIFETIME_TIMEOUTS * scratch->timeout_ns;
		return false;
	}
	/* Take the first safe lap from lap on, wrapping round within the bits that may change. */
	laps = rotate_left(laps, -lap);
	lap ^= (lap ^ (lap + count_bits(~laps & (laps - 1)))) & low_bits(lap_bits);
	scratch->request.ticket = lap << place_bits | place;
	return true;
}
