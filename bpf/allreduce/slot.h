/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Slots, in which the members' packets are added up one round at a time.
 *
 * A slot has two buffers: one gathers the open round, and the other keeps the last result for
 * members that lost it. Two are enough, because a member sends round n + 1 only once it has the
 * result of round n. So when n + 1 completes, every member has n, and n's buffer is free for n + 2.
 * A packet changes a slot only if it is for the open round and its seat has not been counted. That
 * is why loss, duplicates and delay cannot change a sum.
 *
 * A slot's packets arrive on any CPU, so a spin lock covers it. Linux 6.1 allows no call under a
 * spin lock, so all that runs there is inlined.
 */
#pragma once

#include "allreduce/floating.h"
#include "allreduce/payloads.h"

MAP(weir_slots, ARRAY, __u32, struct weir_slot, WEIR_MAX_SLOTS);

struct jumbo_page {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct weir_jumbo_slot));
	__uint(max_entries, WEIR_PAGE_SLOTS);
};

MAP_OF_MAPS(weir_jumbos, ARRAY, struct jumbo_page, WEIR_MAX_PAGES);

enum slot_outcome {
	SLOT_ADDED,
	SLOT_COMPLETED,
	SLOT_NOTED,    /* it added nothing, and the round is still open */
	SLOT_GATHERED, /* all members are in, and the parent's result is awaited */
	SLOT_GATHERED_BEFORE,
	SLOT_DONE_BEFORE, /* its result is still there */
	SLOT_DUPLICATE,
	SLOT_STALE,
	SLOT_MISMATCH,
	/* Of reading a round. */
	SLOT_FOR_ALL,	/* the packet holds the result, which has not gone out yet */
	SLOT_FOR_ONE,	/* it holds what its sender needs */
	SLOT_TOO_SHORT, /* it is too short to hold the result */
};

static __always_inline bool find_jumbo_words(__u32 index, struct slot_access *at)
{
	void *page = lookup(&weir_jumbos, index / WEIR_PAGE_SLOTS);
	struct weir_jumbo_slot *jumbo = page ? lookup(page, index % WEIR_PAGE_SLOTS) : NULL;

	if (!jumbo)
		return false;
	at->words = jumbo->words[at->hdr->seq & 1];
	at->lines = WEIR_MAX_PAYLOAD / WEIR_LINE;
	return true;
}

/* Looks all that up, which cannot be done under the lock. Returns false if some is missing. */
static __always_inline bool find_small_slot(packet_t *ctx, const struct frame *frame, __u32 index,
					    struct slot_access *at)
{
	at->slot = lookup(&weir_slots, index);
	at->hdr = header_of(ctx, frame);
	if (!at->slot || !at->hdr)
		return false;
	at->end = packet_end(ctx);
	at->words = at->slot->buffers[at->hdr->seq & 1].words;
	at->lines = WEIR_XDP_PAYLOAD / WEIR_LINE;
	return true;
}

static __always_inline bool find_slot(packet_t *ctx, const struct frame *frame, __u32 index,
				      struct slot_access *at)
{
	return find_small_slot(ctx, frame, index, at) &&
	       (!is_of_jumbo_run(ctx) || find_jumbo_words(index, at));
}

/* For a round that is gathered. Floating lanes stay in the slot even in a jumbo run. */
static __always_inline bool find_sums(packet_t *ctx, const struct frame *frame, __u32 index,
				      struct slot_access *at)
{
	return find_small_slot(ctx, frame, index, at) &&
	       (!is_of_jumbo_run(ctx) ||
		at->slot->buffers[at->hdr->seq & 1].lanes == WEIR_LANES_FLOATING ||
		find_jumbo_words(index, at));
}

/* Members differ on a direction's seat, since only the one that is in it knows it. */
static __always_inline __u8 direction_of(const struct weir_hdr *hdr)
{
	return hdr->route & WEIR_ROUTE_KIND;
}

static __always_inline __u64 seat_bit(__u32 seat)
{
	return 1ULL << seat % WEIR_MAX_RANKS;
}

static __always_inline void copy_meta(__u64 *to, const __u64 *from)
{
#pragma unroll
	for (int w = 0; w < WEIR_META_WORDS; w++)
		to[w] = from[w];
}

/* The audience of a direction whose rank is at no seat here, as at most boxes of a tree. */
static __always_inline __u8 audience_elsewhere(__u8 direction)
{
	return direction == WEIR_ROUTE_TO ? WEIR_ROUTE_NONE : WEIR_ROUTE_ALL;
}

/* A direction's rank is taken to be elsewhere, until some member names its own seat. */
static __always_inline void start_round(struct weir_buffer *buffer, struct weir_hdr *hdr)
{
	buffer->length = sizeof(*hdr);
	buffer->terms = 0;
	buffer->lanes = hdr->lanes;
	buffer->route = direction_of(hdr);
	buffer->audience = audience_elsewhere(buffer->route);
	buffer->flags = weir_member_flags(hdr->route) & (WEIR_FLAG_CONFLICT | WEIR_FLAG_QUORUM);
	copy_meta(buffer->meta, hdr->meta.words);
}

/*
 * Checks that an opening describes the same call as those before it. If not, the round keeps the
 * first two descriptions that differ, whether they met here or at a box below, so that every rank
 * can report them.
 */
static __always_inline void compare_openings(struct weir_buffer *buffer, const struct weir_hdr *hdr,
					     bool alike)
{
	union weir_meta *meta = (union weir_meta *)buffer->meta;

	if (buffer->flags & WEIR_FLAG_CONFLICT)
		return;
	if (weir_member_flags(hdr->route) & WEIR_FLAG_CONFLICT) {
		copy_meta(meta->words, hdr->meta.words);
	} else if (!alike || !weir_calls_agree(meta, &hdr->meta)) {
		meta->words[2] = hdr->meta.words[0];
		meta->words[3] = hdr->meta.words[1];
	} else {
		meta->opening.dense |= hdr->meta.opening.dense;
		return;
	}
	buffer->flags |= WEIR_FLAG_CONFLICT;
}

static __always_inline bool is_empty(const struct weir_buffer *buffer)
{
	return buffer->length == sizeof(struct weir_hdr);
}

/* Whether a header alone can stand for a payload of zeros. */
static __always_inline bool may_omit_zeros(const struct weir_hdr *hdr)
{
	return hdr->prefix.kind == WEIR_KIND_DATA && direction_of(hdr) == WEIR_ROUTE_ALL;
}

/* Merges a packet's header into its round. Returns false if it does not match those before it. */
static __always_inline bool merge_header(struct weir_buffer *buffer, struct weir_hdr *hdr,
					 __u16 length)
{
	const struct lanes bytes = lanes_of(WEIR_LANES_MAX8, 0);
	bool alike = buffer->lanes == hdr->lanes && buffer->route == direction_of(hdr) &&
		     (buffer->length == length || (hdr->route & WEIR_ROUTE_FROM) ||
		      (may_omit_zeros(hdr) && (is_empty(buffer) || length == sizeof(*hdr))));

	if (hdr->prefix.kind == WEIR_KIND_OPEN) {
		compare_openings(buffer, hdr, alike);
		return true;
	}
	if (!alike)
		return false;
#pragma unroll
	for (int w = 0; w < WEIR_META_WORDS; w++)
		buffer->meta[w] =
			combine(buffer->meta[w], hdr->meta.words[w], COMBINE_MAXIMA, bytes);
	return true;
}

static __always_inline void take_values(struct weir_buffer *buffer, const struct slot_access *at,
					__u16 length, struct lanes lanes, const bool floating)
{
	const struct weir_hdr *hdr = at->hdr;
	bool anew = is_empty(buffer);

	if (anew)
		buffer->length = length;
	if (floating) {
		/* The number only tells the parent that the lanes hold sums. */
		buffer->terms = 2;
		if (lanes.tops > 1)
			add_floating(at->words, at->hdr, at->end, (__u64)anew - 1, true);
		else
			add_floating(at->words, at->hdr, at->end, (__u64)anew - 1, false);
	} else if (hdr->lanes == WEIR_LANES_WIDEN16) {
		buffer->terms += lanes.tops;
		widen_payload(at, (__u64)anew - 1, lanes.top & 31);
	} else if (anew) {
		combine_payload(at, COMBINE_COPY, lanes);
	} else if (hdr->lanes == WEIR_LANES_ADD64) {
		combine_payload(at, COMBINE_WORDS, lanes);
	} else if (lanes.top != SUMMED) {
		combine_payload(at, COMBINE_MAXIMA, lanes);
	} else {
		combine_payload(at, COMBINE_SUMS, lanes);
	}
}

/* Test this under the lock: the controller may be giving the slot to another run just now. */
static __always_inline bool is_open_round(const struct weir_slot *slot, const struct weir_hdr *hdr)
{
	return slot->epoch == hdr->epoch && slot->seq == hdr->seq;
}

static __always_inline bool is_last_result(const struct weir_slot *slot, const struct weir_hdr *hdr)
{
	return slot->epoch == hdr->epoch && slot->seq == hdr->seq + 1 && slot->has_result;
}

/* Under a quorum, a seat's first ranks claim their partitions before the seat counts as arrived. */
static __always_inline bool has_started(const struct weir_slot *slot)
{
	return slot->arrived | slot->claimed;
}

static __always_inline bool is_gathered(const struct weir_slot *slot)
{
	return slot->arrived == slot->contributors;
}

static __always_inline enum slot_outcome complete_round(struct weir_slot *slot,
							struct weir_buffer *buffer)
{
	slot->arrived = slot->standing = slot->claimed = 0;
	slot->has_result = true;
	slot->has_window = false;
	buffer->undelivered = true;
	slot->seq++;
	return SLOT_COMPLETED;
}

static __always_inline enum slot_outcome add_locked(const struct slot_access *at,
						    const struct frame *frame, struct lanes lanes,
						    const bool floating)
{
	struct weir_slot *slot = at->slot;
	struct weir_hdr *hdr = at->hdr;
	struct weir_buffer *buffer = &slot->buffers[hdr->seq & 1];
	__u16 length = frame->shape.payload_len;
	__u64 bit = seat_bit(hdr->seat);

	if (!is_open_round(slot, hdr))
		return is_last_result(slot, hdr) ? SLOT_DONE_BEFORE : SLOT_STALE;
	if (slot->arrived & bit)
		return is_gathered(slot) ? SLOT_GATHERED_BEFORE : SLOT_DUPLICATE;

	if (!has_started(slot))
		start_round(buffer, hdr);
	else if (!merge_header(buffer, hdr, length))
		return SLOT_MISMATCH;
	if (direction_of(hdr) && hdr->route % WEIR_MAX_RANKS == hdr->seat)
		buffer->audience = hdr->route;
	buffer->flags |= (frame->marked * WEIR_FLAG_MARKED) |
			 (weir_member_flags(hdr->route) & WEIR_FLAG_MARKED);
	slot->arrived |= bit;
	if ((weir_senders(hdr->route) & bit) && !(buffer->flags & WEIR_FLAG_CONFLICT))
		take_values(buffer, at, length, lanes, floating);

	/* The packet is not read again, or Linux 6.1 verifies the rest for each of its lengths. */
	if (!is_gathered(slot))
		return SLOT_ADDED;
	if (floating)
		round_floating(buffer, at->words);
	else if (buffer->lanes == WEIR_LANES_WIDEN16)
		narrow_buffer(buffer, at, weir_narrowing(buffer->terms));
	return slot->has_parent ? SLOT_GATHERED : complete_round(slot, buffer);
}

/*
 * Adds the packet to its round, at most once, and returns an enum slot_outcome. The caller passes
 * in the lanes' masks, since the verifier would otherwise follow each loop for each kind of lane.
 */
__global int slot_add(packet_t *ctx, const struct frame *frame, __u32 index, __u64 tops, int top)
{
	const struct lanes lanes = { tops, top };
	enum slot_outcome outcome;
	struct slot_access at;

	if (!find_slot(ctx, frame, index, &at))
		return SLOT_STALE;
	bpf_spin_lock(&at.slot->lock);
	outcome = add_locked(&at, frame, lanes, false);
	bpf_spin_unlock(&at.slot->lock);
	return outcome;
}

/* The same for floating lanes. It stands apart so that their long loops are verified only once. */
__global int slot_add_floating(packet_t *ctx, const struct frame *frame, __u32 index, __u64 terms)
{
	enum slot_outcome outcome;
	struct slot_access at;

	if (!find_small_slot(ctx, frame, index, &at))
		return SLOT_STALE;
	bpf_spin_lock(&at.slot->lock);
	outcome = add_locked(&at, frame, (struct lanes){ .tops = terms }, true);
	bpf_spin_unlock(&at.slot->lock);
	return outcome;
}

/*
 * Says whether this packet can carry its round's result, and to whom. XDP cannot grow a packet, so
 * a result with values can leave only in a packet that came with as many. A box below may be unable
 * to cut a packet either, so it is answered at the length that it sent.
 */
static __always_inline enum slot_outcome check_carrier(const struct weir_buffer *buffer,
						       const struct weir_hdr *hdr, __u16 length,
						       bool is_box)
{
	bool receives = weir_receivers(buffer->audience) >> hdr->seat % WEIR_MAX_RANKS & 1;

	if ((buffer->flags & WEIR_FLAG_CONFLICT) || (is_empty(buffer) && may_omit_zeros(hdr)))
		return buffer->undelivered ? SLOT_FOR_ALL : SLOT_FOR_ONE;
	if (buffer->route != direction_of(hdr) ||
	    (length != buffer->length && length != sizeof(*hdr)))
		return SLOT_MISMATCH;
	if (length != buffer->length)
		return receives ? SLOT_TOO_SHORT : SLOT_FOR_ONE;
	if (buffer->undelivered)
		return SLOT_FOR_ALL;
	return receives || is_box || length == sizeof(*hdr) ? SLOT_FOR_ONE : SLOT_DUPLICATE;
}

static __always_inline void copy_header_out(const struct weir_buffer *buffer, struct weir_hdr *hdr)
{
	hdr->flags = buffer->flags;
	hdr->audience = buffer->flags & WEIR_FLAG_CONFLICT ? WEIR_ROUTE_ALL : buffer->audience;
	copy_meta(hdr->meta.words, buffer->meta);
}

/*
 * If no member sent values, the packet keeps its own, which are zeros. Do this last: Linux 6.1
 * verifies a loop again for each set of values that is live across it.
 */
static __always_inline void copy_payload_out(const struct weir_buffer *buffer,
					     const struct slot_access *at)
{
	if (!(buffer->flags & WEIR_FLAG_CONFLICT) && !is_empty(buffer))
		fill_payload(at);
}

static __always_inline enum slot_outcome read_locked(const struct slot_access *at, __u16 length,
						     bool is_box)
{
	struct weir_slot *slot = at->slot;
	struct weir_hdr *hdr = at->hdr;
	struct weir_buffer *buffer = &slot->buffers[hdr->seq & 1];
	enum slot_outcome outcome;

	if (!is_last_result(slot, hdr))
		return SLOT_STALE;
	outcome = check_carrier(buffer, hdr, length, is_box);
	if (outcome != SLOT_FOR_ALL && outcome != SLOT_FOR_ONE)
		return outcome;
	if (outcome == SLOT_FOR_ALL)
		buffer->undelivered = false;
	copy_header_out(buffer, hdr);
	copy_payload_out(buffer, at);
	return outcome;
}

/* Puts its round's result into the packet, if that can carry it. Returns an enum slot_outcome. */
__global int slot_read(packet_t *ctx, const struct frame *frame, __u32 index, __u32 is_box)
{
	enum slot_outcome outcome;
	struct slot_access at;

	if (!find_sums(ctx, frame, index, &at))
		return SLOT_STALE;
	bpf_spin_lock(&at.slot->lock);
	outcome = read_locked(&at, frame->shape.payload_len, is_box);
	bpf_spin_unlock(&at.slot->lock);
	return outcome;
}

/*
 * Writes the call's grant into a complete opening, once, before any rank hears of it, so that all
 * ranks use the same slots. The job's grant is read under the slot's lock. A controller that
 * changes it and then reads the slot therefore knows from which call on the change holds.
 */
static __always_inline void slot_grant_window(const struct weir_job *job,
					      const struct weir_hdr *hdr)
{
	struct weir_slot *slot = lookup(&weir_slots, weir_slot_index(job, WEIR_OPENING_SLOT));
	struct weir_buffer *buffer;

	if (!slot)
		return;
	buffer = &slot->buffers[hdr->seq & 1];
	bpf_spin_lock(&slot->lock);
	if (is_last_result(slot, hdr) && !slot->has_window &&
	    !(buffer->flags & WEIR_FLAG_CONFLICT)) {
		__u32 pages = *(const volatile __u8 *)&job->granted_pages;

		((union weir_meta *)buffer->meta)->opening.window =
			pages ? pages * WEIR_PAGE_SLOTS - 1 : 0;
		slot->has_window = true;
	}
	bpf_spin_unlock(&slot->lock);
}

/* Adds to a poll how far its round has got. Returns false if the round is stale. */
static __always_inline bool slot_describe(__u32 index, struct weir_hdr *hdr)
{
	struct weir_slot *slot = lookup(&weir_slots, index);
	bool known = true;

	if (!slot)
		return false;
	bpf_spin_lock(&slot->lock);
	if (is_open_round(slot, hdr))
		hdr->meta.status.missing = slot->contributors & ~slot->arrived;
	else if (is_last_result(slot, hdr))
		hdr->flags |= WEIR_FLAG_READY;
	else
		known = false;
	bpf_spin_unlock(&slot->lock);
	return known;
}
