// SPDX-License-Identifier: MIT
/* Which of a window's packets go next: see window_take(), and batches.h. */
#include "lib/udp/window.h"

#include "common/util.h"

/* Batches are cheaper, so held packets wait for room for this many, or a quarter of the window. */
#define BATCH 32
/* Rounds of zeros are few if they are at most one in so many of a batch. */
#define FEW_ZEROS 5

static struct iovec build_poll(const struct window *window, struct window_slot *slot)
{
	size_t length = sizeof(struct weir_hdr) + packet_trail_length(&window->session);
	struct weir_hdr *poll = &slot->poll.hdr;

	packet_init(poll, &window->session, WEIR_KIND_POLL);
	poll->slot = slot - window->slots;
	poll->seq = slot->seq;
	poll->tag = slot->tag;
	packet_seal(poll, length);
	slot->polled = true;
	return (struct iovec){ poll, length };
}

static bool has_room(struct window *window, unsigned int packets, unsigned int limit)
{
	uint64_t flying = MIN(window->sends - window->departed, window->waiting.count);

	window->held_back = flying + MAX(packets, 1) > limit;
	return !window->held_back;
}

/* The slots of a batch, and those of its fresh rounds that may go. */
static struct batch_cut batch_of(const struct window *window, unsigned int index,
				 unsigned int limit)
{
	/* Unless it is congested, a stripe needs no second batch: the others keep the link busy. */
	const bool may_fill = window->shares_link && limit >= window->used_slots;
	struct batch_cut cut = batch_around(index, window->batch_slots, window->count,
					    may_fill ? 2 * limit : limit);
	const struct window_slot *slots = window->slots;

	cut.last_seq = slots[index].seq + INT32_MAX / 2;
	for (unsigned int i = cut.next; i < cut.end; i++)
		if (slots[i].state > SLOT_FRESH && (__s32)(slots[i].seq - cut.last_seq) < 0)
			cut.last_seq = slots[i].seq;
	return cut;
}

static bool may_go(const struct window_slot *slot, const struct batch_cut *cut)
{
	return slot->state == SLOT_FRESH && (__s32)(slot->seq - cut->last_seq) <= 0;
}

/*
 * A bare header often costs a trip more, to fetch the result, for which its whole batch then waits.
 * So a few rounds of zeros go in full, except in 16-bit lanes, which have no bytes to spare.
 */
static void fill_few_zeros(struct window *window, unsigned int going)
{
	struct window_slot *const first = &window->slots[window->batch.next];
	struct window_slot *const end = &window->slots[window->batch.end];
	unsigned int zeros = 0;

	for (const struct window_slot *slot = first; slot < end; slot++)
		zeros += slot->abstains && may_go(slot, &window->batch);
	for (struct window_slot *slot = first; zeros && zeros <= going / FEW_ZEROS && slot < end;
	     slot++) {
		if (!slot->abstains || !may_go(slot, &window->batch) ||
		    slot->packet->lanes != WEIR_LANES_ADD64)
			continue;
		slot->length = slot->result_length;
		slot->abstains = false;
		slot_seal(window, slot);
	}
}

/* Starts sending the first batch that has rounds to go, from that of the oldest fresh slot on. */
static void start_batch(struct window *window, unsigned int limit)
{
	unsigned int index = TAILQ_FIRST(&window->fresh.head) - window->slots;

	for (unsigned int seen = 0; seen < window->session.window;) {
		struct batch_cut cut = batch_of(window, index, limit);
		unsigned int going = 0;

		for (unsigned int i = cut.next; i < cut.end; i++)
			going += may_go(&window->slots[i], &cut);
		if (going && has_room(window, going, limit)) {
			window->batch = cut;
			fill_few_zeros(window, going);
		}
		if (going)
			return;
		seen += cut.end - cut.next;
		index = cut.end < window->count ? cut.end : 1;
	}
}

/* Rounds of zeros go first, since a bare header among the others would cut them in two. */
static struct window_slot *next_in_batch(struct window *window)
{
	struct batch_cut *cut = &window->batch;

	for (; cut->next_zeros < cut->end; cut->next_zeros++)
		if (window->slots[cut->next_zeros].abstains &&
		    may_go(&window->slots[cut->next_zeros], cut))
			return &window->slots[cut->next_zeros++];
	for (; cut->next < cut->end; cut->next++)
		if (may_go(&window->slots[cut->next], cut))
			return &window->slots[cut->next++];
	return NULL;
}

static struct window_slot *next_to_send(struct window *window, bool batch_fits)
{
	struct window_slot *slot = next_in_batch(window);
	unsigned int limit, batch;
	bool directed;

	if (slot || window->due.count || !window->fresh.count)
		return slot ?: TAILQ_FIRST(&window->due.head);
	directed = TAILQ_FIRST(&window->fresh.head)->packet->route;
	limit = congestion_limit(&window->congestion, window->timer.srtt_ns,
				 directed ? window->session.copied_burst : window->session.burst);
	if (window->batch_slots) {
		if (batch_fits)
			start_batch(window, limit);
		return next_in_batch(window);
	}
	batch = window->held_back ? MIN(MIN(limit / 4, BATCH), window->fresh.count) : 1;
	return has_room(window, batch, limit) ? TAILQ_FIRST(&window->fresh.head) : NULL;
}

size_t window_take(struct window *window, struct iovec *packets, size_t max, uint64_t now)
{
	struct window_slot *slot;
	size_t taken = 0;

	if (window->starting)
		window_note_progress(window, now);
	if (window->watch_due && !window_is_busy(window))
		packets[taken++] = build_poll(window, &window->slots[WEIR_OPENING_SLOT]);
	window->watch_due = false;
	while (taken < max &&
	       (slot = next_to_send(window, !taken || taken + window->batch_slots <= max))) {
		bool whole = slot->state != SLOT_SUSPECT;

		slot_move(window, slot, SLOT_WAITING);
		slot->tag += whole;
		slot->order = window->sends += whole;
		slot->packet_order = whole ? slot->order : slot->packet_order;
		slot->sent_ns = now;
		packets[taken++] = whole ? (struct iovec){ slot->packet, slot->length } :
					   build_poll(window, slot);
		/* Repeats must not delay the absence, which fetches a missed call. */
		if (whole && !slot->polled && !slot->fetching &&
		    slot == &window->slots[WEIR_OPENING_SLOT])
			idle_poll_follow(&window->idle_poll, &window->session,
					 weir_member_flags(slot->packet->route) & WEIR_FLAG_QUORUM,
					 now);
	}
	if (taken < max && window->idle_poll.active)
		taken += idle_poll_take(&window->idle_poll, &window->session,
					window->slots[WEIR_OPENING_SLOT].seq, &packets[taken], now);
	return taken;
}
