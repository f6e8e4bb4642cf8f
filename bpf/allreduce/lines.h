/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * An aggregation packet's two checksums, computed a line of 64 bytes at a time. The loops stop at
 * the end of the frame and not of the payload, since that is the bound that the verifier knows.
 * aggregate() has checked that the two are less than a line apart.
 */
#pragma once

#include "allreduce/entry.h"

#define PACKET_LINES (1 + ENTRY_PAYLOAD / WEIR_LINE)

/* So many lines of a payload, or as many as the largest has. */
static __always_inline __u32 lines_within(__u32 lines)
{
	const __u32 most = ENTRY_PAYLOAD / WEIR_LINE;

	return lines < most ? lines : most;
}

/* Steps to the next line, and says whether the packet has it. */
static __always_inline bool next_line(weir_word **line, const void *end)
{
	*line += WEIR_LINE_WORDS;
	/* Without this, clang tests one copy of the pointer and uses another, unverified one. */
	barrier_var(*line);
	return (void *)(*line + WEIR_LINE_WORDS) <= end;
}

/* Writes the packet's integrity check, and returns whether it was right already. */
__global int update_check(packet_t *ctx, const struct frame *frame)
{
	__u64 state = WEIR_CHECK_SEED;
	struct weir_hdr *hdr;
	const void *end;
	weir_word *line;
	__u32 claimed;

	hdr = header_of(ctx, frame);
	if (!hdr)
		return false;
	end = packet_end(ctx);
	claimed = hdr->check;
	hdr->check = 0;
	line = (weir_word *)hdr;
#pragma clang loop unroll(disable)
	for (__u32 left = PACKET_LINES; left; left--) {
		state = weir_check_line(state, line);
		if (!next_line(&line, end))
			break;
	}
	hdr->check = weir_check_finish(state);
	return hdr->check == claimed;
}

/* Sums the packet for its UDP checksum, without which a worker's GRO would not merge it. */
__global int sum_lines(packet_t *ctx, const struct frame *frame)
{
	__u64 all = 0, high = 0;
	const void *end;
	weir_word *line;

	line = (weir_word *)header_of(ctx, frame);
	if (!line)
		return 0;
	end = packet_end(ctx);
#pragma clang loop unroll(disable)
	for (__u32 left = PACKET_LINES; left; left--) {
#pragma unroll
		for (int w = 0; w < WEIR_LINE_WORDS; w++) {
			all += line[w];
			high += line[w] >> 32;
			barrier_var(all);
			barrier_var(high);
		}
		if (!next_line(&line, end))
			break;
	}
	/* all has wrapped. Taking the high halves out of it leaves the low halves' exact sum. */
	return sum_fold(all - (high << 32) + high);
}
