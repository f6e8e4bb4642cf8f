/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Floating lanes (see wire.h). While a round is open, a word of four lanes has two words of sums:
 * one for its even lanes, and one for its odd. Each is the signed number high * 2^32 + low.
 */
#pragma once

#include "allreduce/lanes.h"
#include "allreduce/lines.h"

#define FLOATING_LINES (WEIR_MAX_FLOATING / WEIR_LINE)

/* These two take the lanes at bits 0 and 32 of a word. */
static __always_inline __u64 pair_of_terms(__u64 word)
{
	const __u64 signs = 0x8000 * WIDE_ONES;

	return ((word & WIDE_LANES) ^ signs) - signs;
}

static __always_inline __u64 pair_of_sums(__u64 word)
{
	return weir_sum_of_lane(word) + (weir_sum_of_lane(word >> 32) << 32);
}

/* keep is all ones, or zero to overwrite the sums. */
static __always_inline void add_floating(__u64 *words, struct weir_hdr *hdr, const void *end,
					 __u64 keep, const bool has_sums)
{
	weir_word *line = (weir_word *)hdr;

#pragma clang loop unroll(disable)
	for (int i = 0; i < FLOATING_LINES && next_line(&line, end); i++) {
#pragma unroll
		for (int w = 0; w < 2 * WEIR_LINE_WORDS; w++, words++) {
			__u64 word = line[w / 2] >> w % 2 * 16;

			*words = (*words & keep) +
				 (has_sums ? pair_of_sums(word) : pair_of_terms(word));
			/* Or else clang computes many words at once, and keeps them on the stack.
			 */
			barrier();
		}
	}
}

/* The barriers keep clang from working on all of a word's lanes at once, which needs much stack. */
static __always_inline __u64 lanes_of_pair(const __u64 *pair)
{
	__u64 lanes = weir_lane_of_sum((__s32)*pair);

	barrier_var(lanes);
	barrier();
	lanes |= weir_lane_of_sum((__s64)(*pair - (__s32)*pair) >> 32) << 32;
	barrier_var(lanes);
	barrier();
	return lanes;
}

/* Rounds the sums to 16 bits, in place. */
static __always_inline void round_floating(const struct weir_buffer *buffer, __u64 *words)
{
	const __u64 *wide = words;

#pragma clang loop unroll(disable)
	for (__u32 i = 1; i <= FLOATING_LINES && i * WEIR_LINE < *(volatile __u16 *)&buffer->length;
	     i++) {
#pragma clang loop unroll(disable)
		for (int w = 0; w < WEIR_LINE_WORDS; w++, wide += 2)
			*words++ = lanes_of_pair(wide) | lanes_of_pair(wide + 1) << 16;
	}
}
