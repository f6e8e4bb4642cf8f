/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The loops between a packet's payload and its round's words. They run under the slot's lock. */
#pragma once

#include "allreduce/lanes.h"
#include "allreduce/lines.h"

/* What the functions that take a slot's lock work on. */
struct slot_access {
	struct weir_slot *slot;
	struct weir_hdr *hdr;
	const void *end; /* of the frame */
	__u64 *words;	 /* of the packet's round: in its buffer, or in weir_jumbos */
	__u32 lines;	 /* how many of those there are */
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

static __always_inline void combine_payload(const struct slot_access *at, const enum combining how,
					    struct lanes lanes)
{
	weir_word *line = (weir_word *)at->hdr;
	__u64 *words = at->words;

#pragma clang loop unroll(disable)
	for (__u32 left = lines_within(at->lines); left && next_line(&line, at->end); left--) {
#pragma unroll
		for (int w = 0; w < WEIR_LINE_WORDS; w++)
			words[w] = combine(words[w], line[w], how, lanes);
		words += WEIR_LINE_WORDS;
	}
}

/* Adds 16-bit lanes into 32-bit ones. keep is all ones, or zero to overwrite the buffer. */
static __always_inline void widen_payload(const struct slot_access *at, __u64 keep, __u32 shift)
{
	weir_word *line = (weir_word *)at->hdr;
	__u64 *words = at->words;

#pragma clang loop unroll(disable)
	for (__u32 left = lines_within(at->lines / 2); left && next_line(&line, at->end); left--) {
#pragma unroll
		for (int w = 0; w < WEIR_LINE_WORDS; w++, words += 2) {
			__u64 word = line[w];

			words[0] = (words[0] & keep) + ((word & WIDE_LANES) << shift);
			words[1] = (words[1] & keep) + ((word >> 16 & WIDE_LANES) << shift);
		}
	}
}

/* Rounds the 32-bit sums back to 16 bits, in place. */
static __always_inline void narrow_buffer(struct weir_buffer *buffer, const struct slot_access *at,
					  __u32 shift)
{
	__u64 *narrow = at->words, *wide = at->words;
	const __u32 lines = lines_within(at->lines / 2);

#pragma clang loop unroll(disable)
	for (__u32 i = 1; i <= lines && i * WEIR_LINE < *(volatile __u16 *)&buffer->length; i++) {
#pragma unroll
		for (int w = 0; w < WEIR_LINE_WORDS; w++, wide += 2)
			*narrow++ = narrow_lanes(wide[0], shift) | narrow_lanes(wide[1], shift)
									   << 16;
	}
}

static __always_inline void fill_payload(const struct slot_access *at)
{
	weir_word *line = (weir_word *)at->hdr;
	const __u64 *words = at->words;

#pragma clang loop unroll(disable)
	for (__u32 left = lines_within(at->lines); left && next_line(&line, at->end); left--) {
#pragma unroll
		for (int w = 0; w < WEIR_LINE_WORDS; w++)
			line[w] = words[w];
		words += WEIR_LINE_WORDS;
	}
}
