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

#include "lines.h"

MAP(weir_slots, ARRAY, __u32, struct weir_slot, WEIR_MAX_SLOTS);

enum slot_outcome {
	SLOT_ADDED,
	SLOT_COMPLETED,
	SLOT_DONE_BEFORE, /* its result is still there */
	SLOT_DUPLICATE,
	SLOT_STALE,
	SLOT_MISMATCH,
};

/* Not a lane kind on the wire: what the first arrival does to a buffer. */
#define LANES_COPY WEIR_LANES_COUNT

#define BYTE_TOPS 0x8080808080808080ULL

static __always_inline __u64 combine(__u64 a, __u64 b, const int lanes)
{
	__u64 sum = a + b, low_ge, ge;

	switch (lanes) {
	case WEIR_LANES_ADD32:
		/* Takes back the carry from the low value into the high one. */
		return sum - ((sum ^ a ^ b) & (1ULL << 32));
	case WEIR_LANES_ADD64:
		return sum;
	case WEIR_LANES_MAX8:
		low_ge = (a | BYTE_TOPS) - (b & ~BYTE_TOPS);
		ge = ((a & ~b) | (~(a ^ b) & low_ge)) & BYTE_TOPS;
		return b ^ ((a ^ b) & ((ge >> 7) * 0xff));
	default:
		return b;
	}
}

static __always_inline void combine_payload(struct weir_buffer *buffer, struct weir_hdr *hdr,
					    const void *end, const int lanes)
{
	weir_word *line = (weir_word *)hdr;
	__u64 *words = buffer->words;

#pragma clang loop unroll(disable)
	for (int i = 0; i < PAYLOAD_LINES && next_line(&line, end); i++) {
#pragma unroll
		for (int w = 0; w < WEIR_LINE_WORDS; w++)
			words[w] = combine(words[w], line[w], lanes);
		words += WEIR_LINE_WORDS;
	}
}

static __always_inline void start_round(struct weir_buffer *buffer, struct weir_hdr *hdr,
					const void *end, __u16 length)
{
	buffer->length = length;
	buffer->lanes = hdr->lanes;
	buffer->flags = 0;
	buffer->first_rank = hdr->rank;
#pragma unroll
	for (int w = 0; w < WEIR_META_WORDS; w++)
		buffer->meta[w] = hdr->meta.words[w];
	combine_payload(buffer, hdr, end, LANES_COPY);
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

/* Returns false if the packet does not belong with those before it. */
static __always_inline bool join_round(struct weir_buffer *buffer, struct weir_hdr *hdr,
				       const void *end, __u16 length)
{
	bool alike = buffer->length == length && buffer->lanes == hdr->lanes;

	if (hdr->prefix.kind == WEIR_KIND_OPEN) {
		if (buffer->flags & WEIR_FLAG_CONFLICT)
			return true;
		if (!alike || buffer->meta[0] != hdr->meta.words[0] ||
		    buffer->meta[1] != hdr->meta.words[1]) {
			note_conflict(buffer, hdr);
			return true;
		}
	} else {
		if (!alike)
			return false;
#pragma unroll
		for (int w = 0; w < WEIR_META_WORDS; w++)
			buffer->meta[w] =
				combine(buffer->meta[w], hdr->meta.words[w], WEIR_LANES_MAX8);
	}

	if (hdr->lanes == WEIR_LANES_ADD64)
		combine_payload(buffer, hdr, end, WEIR_LANES_ADD64);
	else if (hdr->lanes == WEIR_LANES_ADD32)
		combine_payload(buffer, hdr, end, WEIR_LANES_ADD32);
	else
		combine_payload(buffer, hdr, end, WEIR_LANES_MAX8);
	return true;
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
						    const void *end, __u16 length)
{
	struct weir_buffer *buffer = &slot->buffers[hdr->seq & 1];
	__u64 bit = 1ULL << (hdr->rank % WEIR_MAX_RANKS);

	if (!is_open_round(slot, hdr))
		return is_last_result(slot, hdr) ? SLOT_DONE_BEFORE : SLOT_STALE;
	if (slot->arrived & bit)
		return SLOT_DUPLICATE;

	if (!slot->arrived)
		start_round(buffer, hdr, end, length);
	else if (!join_round(buffer, hdr, end, length))
		return SLOT_MISMATCH;

	slot->arrived |= bit;
	if (slot->arrived != slot->contributors)
		return SLOT_ADDED;
	slot->arrived = 0;
	slot->has_result = true;
	slot->seq++;
	return SLOT_COMPLETED;
}

/* Adds the packet to its round, at most once. Returns an enum slot_outcome. */
__global int slot_add(struct xdp_md *ctx, const struct frame *frame, __u32 index)
{
	struct weir_slot *slot = lookup(&weir_slots, index);
	const void *end = BYTES(ctx).end;
	enum slot_outcome outcome;
	struct weir_hdr *hdr;

	hdr = frame ? header_of(ctx, frame) : NULL;
	if (!slot || !hdr)
		return SLOT_STALE;
	bpf_spin_lock(&slot->lock);
	outcome = add_locked(slot, hdr, end, frame->shape.payload_len);
	bpf_spin_unlock(&slot->lock);
	return outcome;
}

static __always_inline enum slot_outcome
read_locked(const struct weir_slot *slot, struct weir_hdr *hdr, const void *end, __u16 length)
{
	const struct weir_buffer *buffer = &slot->buffers[hdr->seq & 1];
	weir_word *line = (weir_word *)hdr;
	const __u64 *words = buffer->words;

	if (!is_last_result(slot, hdr))
		return SLOT_STALE;
	hdr->flags = buffer->flags;
#pragma unroll
	for (int w = 0; w < WEIR_META_WORDS; w++)
		hdr->meta.words[w] = buffer->meta[w];
	if (buffer->flags & WEIR_FLAG_CONFLICT)
		return SLOT_COMPLETED;
	if (buffer->length != length)
		return SLOT_MISMATCH;

#pragma clang loop unroll(disable)
	for (int i = 0; i < PAYLOAD_LINES && next_line(&line, end); i++) {
#pragma unroll
		for (int w = 0; w < WEIR_LINE_WORDS; w++)
			line[w] = words[w];
		words += WEIR_LINE_WORDS;
	}
	return SLOT_COMPLETED;
}

/* Puts its round's result into the packet. Returns SLOT_COMPLETED, or why it could not. */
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
