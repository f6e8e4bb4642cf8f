/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Arithmetic on lanes. BPF has no vector instructions, so several narrow integers are combined at
 * once in a 64-bit word. XOR and OR need no code of their own: they are the sum and the maximum of
 * lanes one bit wide.
 */
#pragma once

#include "net/base.h"

#define SUMMED (-1)

struct lanes {
	__u64 tops; /* each lane's highest bit; for widened or floating lanes, their terms */
	/* That bit's place for a maximum; the bits that widened lanes have lost; or else SUMMED. */
	int top;
};

static __always_inline struct lanes lanes_of(enum weir_lanes kind, __u32 terms)
{
	switch (kind) {
	case WEIR_LANES_WIDEN16:
		return (struct lanes){ terms, (int)weir_narrowing(terms) };
	case WEIR_LANES_FLOATING:
		return (struct lanes){ terms, 0 };
	case WEIR_LANES_XOR:
	case WEIR_LANES_OR:
		return (struct lanes){ ~0ULL, kind == WEIR_LANES_OR ? 0 : SUMMED };
	case WEIR_LANES_MAX2:
		return (struct lanes){ 0xaaaaaaaaaaaaaaaa, 1 };
	case WEIR_LANES_ADD8:
	case WEIR_LANES_MAX8:
		return (struct lanes){ 0x8080808080808080, kind == WEIR_LANES_MAX8 ? 7 : SUMMED };
	case WEIR_LANES_ADD16:
	case WEIR_LANES_MAX16:
		return (struct lanes){ 0x8000800080008000, kind == WEIR_LANES_MAX16 ? 15 : SUMMED };
	case WEIR_LANES_ADD32:
	case WEIR_LANES_MAX32:
		return (struct lanes){ 0x8000000080000000, kind == WEIR_LANES_MAX32 ? 31 : SUMMED };
	default:
		return (struct lanes){ 0x8000000000000000, kind == WEIR_LANES_MAX64 ? 63 : SUMMED };
	}
}

/* Adds without each lane's top bit, so that nothing carries into the next, and XORs those in. */
static __always_inline __u64 add_lanes(__u64 a, __u64 b, __u64 tops)
{
	return ((a & ~tops) + (b & ~tops)) ^ ((a ^ b) & tops);
}

/* ge has the top bit of each lane in which a >= b, and is then spread into a mask of the lane. */
static __always_inline __u64 max_lanes(__u64 a, __u64 b, __u64 tops, __u32 top)
{
	__u64 low_ge = (a | tops) - (b & ~tops);
	__u64 ge = ((a & ~b) | (~(a ^ b) & low_ge)) & tops;

	return b ^ ((a ^ b) & (ge | (ge - (ge >> top))));
}

/* A word of 16-bit lanes widens into two: one of its even lanes, and one of its odd. */
#define WIDE_ONES  0x0000000100000001ULL
#define WIDE_LANES (0xffff * WIDE_ONES)

/* Divides both sums by 2^shift, to the nearest and with ties to even. */
static __always_inline __u64 narrow_lanes(__u64 sums, __u32 shift)
{
	__u64 below_one = WIDE_ONES * ((1ULL << shift) - 1);
	__u64 odd = sums >> shift & below_one & WIDE_ONES;

	return (sums + (below_one >> 1 & WIDE_LANES) + odd) >> shift & WIDE_LANES;
}
