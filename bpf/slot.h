/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The slot engine. A rank sends round n + 1 only once it has the result of round n, so when n + 1
 * completes, all have acknowledged n and its buffer is free for n + 2. A packet for any round but
 * the open one changes nothing, however late it comes.
 *
 * Linux 6.1 allows no call under a spin lock, so all that runs there is inlined.
 */
#ifndef WEIR_BPF_SLOT_H
#define WEIR_BPF_SLOT_H

#include "lanes.h"
#include "lines.h"

MAP(weir_slots, ARRAY, __u32, struct weir_slot, WEIR_MAX_SLOTS);

#define WIDENED_LINES (WEIR_MAX_WIDENED / WEIR_LINE)

enum slot_outcome {
	SLOT_ADDED,
	SLOT_COMPLETED,
	SLOT_DONE_BEFORE, /* its result is still there */
	SLOT_DUPLICATE,
	SLOT_STALE,
	SLOT_MISMATCH,
	/* Of reading. */
	SLOT_FOR_ALL,	/* the packet holds the result, which has not gone out yet */
	SLOT_FOR_ONE,	/* it holds what its sender needs */
	SLOT_TOO_SHORT, /* to hold that */
};

enum combining {
	COMBINE_COPY,
	COMBINE_WORDS,
	COMBINE_SUMS,
	COMBINE_MAXIMA,
};

static __always_inline __u64 combine(__u64 a, __u64 b, const enum combining how, struct lanes lanes)
{
	if (how == COMBINE_SUMS)
		return add_lanes(a, b, lanes.tops);
	if (how == COMBINE_MAXIMA)
		return max_lanes(a, b, lanes.tops, lanes.top);
	return how == COMBINE_WORDS ? a + b : b;
}

static __always_inline void combine_payload(struct weir_buffer *buffer, struct weir_hdr *hdr,
					    const void *end, const enum combining how,
					    struct lanes lanes)
{
	weir_word *line = (weir_word *)hdr;
	__u64 *words = buffer->words;

#pragma clang loop unroll(disable)
	for (int i = 0; i < PAYLOAD_LINES && next_line(&line, end); i++) {
#pragma unroll
		for (int w = 0; w < WEIR_LINE_WORDS; w++)
			words[w] = combine(words[w], line[w], how, lanes);
		words += WEIR_LINE_WORDS;
	}
}

/* keep is all ones, or zero to start anew. */
static __always_inline void widen_payload(struct weir_buffer *buffer, struct weir_hdr *hdr,
					  const void *end, __u64 keep)
{
	weir_word *line = (weir_word *)hdr;
	__u64 *words = buffer->words;

#pragma clang loop unroll(disable)
	for (int i = 0; i < WIDENED_LINES && next_line(&line, end); i++) {
#pragma unroll
		for (int w = 0; w < WEIR_LINE_WORDS; w++, words += 2) {
			__u64 word = line[w];

			words[0] = (words[0] & keep) + (word & WIDE_LANES);
			words[1] = (words[1] & keep) + (word >> 16 & WIDE_LANES);
		}
	}
}

static __always_inline void narrow_buffer(struct weir_buffer *buffer, __u32 shift)
{
	__u64 *narrow = buffer->words, *wide = buffer->words;

#pragma clang loop unroll(disable)
	for (__u32 i = 1; i <= WIDENED_LINES && i * WEIR_LINE < *(volatile __u16 *)&buffer->length;
	     i++) {
#pragma unroll
		for (int w = 0; w < WEIR_LINE_WORDS; w++, wide += 2)
			*narrow++ = narrow_lanes(wide[0], shift) | narrow_lanes(wide[1], shift)
									   << 16;
	}
}

static __always_inline void start_round(struct weir_buffer *buffer, struct weir_hdr *hdr)
{
	buffer->length = sizeof(*hdr);
	buffer->lanes = hdr->lanes;
	buffer->route = hdr->route;
	buffer->flags = 0;
	buffer->first_rank = hdr->rank;
#pragma unroll
	for (int w = 0; w < WEIR_META_WORDS; w++)
		buffer->meta[w] = hdr->meta.words[w];
}

/* Keeps the first two descriptions that differ, for every rank to report. */
static __always_inline void note_conflict(struct weir_buffer *buffer, const struct weir_hdr *hdr)
{
	union weir_meta *meta = (union weir_meta *)buffer->meta;

	buffer->flags |= WEIR_FLAG_CONFLICT;
	meta->words[2] = hdr->meta.words[0];
	meta->words[3] = hdr->meta.words[1];
	meta->calls[0].rank = buffer->first_rank;
	meta->calls[1].rank = hdr->rank;
}

/* Takes in the header. Returns false if the packet does not belong with those before it. */
static __always_inline bool join_round(struct weir_buffer *buffer, struct weir_hdr *hdr,
				       __u16 length)
{
	const struct lanes bytes = lanes_of(WEIR_LANES_MAX8, 0);
	bool alike = buffer->lanes == hdr->lanes && buffer->route == hdr->route &&
		     (buffer->length == length || (hdr->route & WEIR_ROUTE_FROM));

	if (hdr->prefix.kind == WEIR_KIND_OPEN) {
		if (!(buffer->flags & WEIR_FLAG_CONFLICT) &&
		    (!alike || buffer->meta[0] != hdr->meta.words[0] ||
		     buffer->meta[1] != hdr->meta.words[1]))
			note_conflict(buffer, hdr);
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

static __always_inline void take_values(struct weir_buffer *buffer, struct weir_hdr *hdr,
					const void *end, __u16 length, bool first,
					struct lanes lanes)
{
	bool anew = first || (hdr->route & WEIR_ROUTE_FROM);

	if (anew)
		buffer->length = length;
	if (hdr->lanes == WEIR_LANES_WIDEN16) {
		widen_payload(buffer, hdr, end, (__u64)anew - 1);
	} else if (anew) {
		combine_payload(buffer, hdr, end, COMBINE_COPY, lanes);
	} else if (hdr->lanes == WEIR_LANES_ADD64) {
		combine_payload(buffer, hdr, end, COMBINE_WORDS, lanes);
	} else if (lanes.top != SUMMED) {
		combine_payload(buffer, hdr, end, COMBINE_MAXIMA, lanes);
	} else {
		combine_payload(buffer, hdr, end, COMBINE_SUMS, lanes);
	}
}

/* The epoch is tested under the lock because the controller may be restarting the job just now. */
static __always_inline bool is_open_round(const struct weir_slot *slot, const struct weir_hdr *hdr)
{
	return slot->epoch == hdr->epoch && slot->seq == hdr->seq;
}

static __always_inline bool is_last_result(const struct weir_slot *slot, const struct weir_hdr *hdr)
{
	return slot->epoch == hdr->epoch && slot->seq == hdr->seq + 1 && slot->has_result;
}

static __always_inline enum slot_outcome add_locked(struct weir_slot *slot, struct weir_hdr *hdr,
						    const void *end, const struct frame *frame,
						    struct lanes lanes)
{
	struct weir_buffer *buffer = &slot->buffers[hdr->seq & 1];
	__u16 length = frame->shape.payload_len;
	__u64 bit = 1ULL << (hdr->rank % WEIR_MAX_RANKS);

	if (!is_open_round(slot, hdr))
		return is_last_result(slot, hdr) ? SLOT_DONE_BEFORE : SLOT_STALE;
	if (slot->arrived & bit)
		return SLOT_DUPLICATE;

	if (!slot->arrived)
		start_round(buffer, hdr);
	else if (!join_round(buffer, hdr, length))
		return SLOT_MISMATCH;
	if ((weir_senders(hdr->route) & bit) && !(buffer->flags & WEIR_FLAG_CONFLICT))
		take_values(buffer, hdr, end, length, !slot->arrived, lanes);

	buffer->flags |= frame->marked * WEIR_FLAG_MARKED;
	slot->arrived |= bit;
	if (slot->arrived != slot->contributors)
		return SLOT_ADDED;
	if (buffer->lanes == WEIR_LANES_WIDEN16)
		narrow_buffer(buffer, lanes.top & 7);
	slot->arrived = 0;
	slot->has_result = true;
	buffer->undelivered = true;
	slot->seq++;
	return SLOT_COMPLETED;
}

/*
 * Adds the packet to its round, at most once, and returns an enum slot_outcome. The caller looks
 * up the lanes, so that the verifier follows each loop once and not for every kind.
 */
__global int slot_add(struct xdp_md *ctx, const struct frame *frame, __u32 index, __u64 tops,
		      int top)
{
	const struct lanes lanes = { tops, top };
	struct weir_slot *slot = lookup(&weir_slots, index);
	const void *end = BYTES(ctx).end;
	enum slot_outcome outcome;
	struct weir_hdr *hdr;

	hdr = frame ? header_of(ctx, frame) : NULL;
	if (!slot || !hdr)
		return SLOT_STALE;
	bpf_spin_lock(&slot->lock);
	outcome = add_locked(slot, hdr, end, frame, lanes);
	bpf_spin_unlock(&slot->lock);
	return outcome;
}

/* XDP cannot grow a packet, so a result leaves only in one of its own size. */
static __always_inline enum slot_outcome judge_carrier(const struct weir_buffer *buffer,
						       const struct weir_hdr *hdr, __u16 length)
{
	bool receives = weir_receivers(buffer->route) >> hdr->rank % WEIR_MAX_RANKS & 1;

	if (buffer->flags & WEIR_FLAG_CONFLICT)
		return buffer->undelivered ? SLOT_FOR_ALL : SLOT_FOR_ONE;
	if (buffer->route != hdr->route || (length != buffer->length && length != sizeof(*hdr)))
		return SLOT_MISMATCH;
	if (length != buffer->length)
		return receives ? SLOT_TOO_SHORT : SLOT_FOR_ONE;
	if (buffer->undelivered)
		return SLOT_FOR_ALL;
	return receives || length == sizeof(*hdr) ? SLOT_FOR_ONE : SLOT_DUPLICATE;
}

static __always_inline enum slot_outcome read_locked(struct weir_slot *slot, struct weir_hdr *hdr,
						     const void *end, __u16 length)
{
	struct weir_buffer *buffer = &slot->buffers[hdr->seq & 1];
	weir_word *line = (weir_word *)hdr;
	const __u64 *words = buffer->words;
	enum slot_outcome outcome;

	if (!is_last_result(slot, hdr))
		return SLOT_STALE;
	outcome = judge_carrier(buffer, hdr, length);
	if (outcome != SLOT_FOR_ALL && outcome != SLOT_FOR_ONE)
		return outcome;
	if (outcome == SLOT_FOR_ALL)
		buffer->undelivered = false;
	hdr->flags = buffer->flags;
#pragma unroll
	for (int w = 0; w < WEIR_META_WORDS; w++)
		hdr->meta.words[w] = buffer->meta[w];
	if (buffer->flags & WEIR_FLAG_CONFLICT)
		return outcome;

#pragma clang loop unroll(disable)
	for (int i = 0; i < PAYLOAD_LINES && next_line(&line, end); i++) {
#pragma unroll
		for (int w = 0; w < WEIR_LINE_WORDS; w++)
			line[w] = words[w];
		words += WEIR_LINE_WORDS;
	}
	return outcome;
}

/* Puts its round's result into the packet, if that can carry it. Returns an enum slot_outcome. */
__global int slot_read(struct xdp_md *ctx, const struct frame *frame, __u32 index)
{
	struct weir_slot *slot = lookup(&weir_slots, index);
	const void *end = BYTES(ctx).end;
	enum slot_outcome outcome;
	struct weir_hdr *hdr;

	hdr = frame ? header_of(ctx, frame) : NULL;
	if (!slot || !hdr)
		return SLOT_STALE;
	bpf_spin_lock(&slot->lock);
	outcome = read_locked(slot, hdr, end, frame->shape.payload_len);
	bpf_spin_unlock(&slot->lock);
	return outcome;
}

/* Writes into a poll how far its round has got. Returns false if the round is stale. */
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
		hdr->flags = WEIR_FLAG_READY;
	else
		known = false;
	bpf_spin_unlock(&slot->lock);
	return known;
}

#endif
