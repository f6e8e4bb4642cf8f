/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Combining the lanes of a 64-bit word side by side. XOR and OR are the sum and maximum of bits. */
#ifndef WEIR_BPF_LANES_H
#define WEIR_BPF_LANES_H

#include "base.h"

struct lanes {
	__u64 tops; /* each lane's highest bit */
	__u32 top;  /* that bit's place in its lane */
	bool maximum;
};

static __always_inline struct lanes lanes_of(enum weir_lanes kind)
{
	switch (kind) {
	case WEIR_LANES_XOR:
	case WEIR_LANES_OR:
		return (struct lanes){ ~0ULL, 0, kind == WEIR_LANES_OR };
	case WEIR_LANES_ADD8:
	case WEIR_LANES_MAX8:
		return (struct lanes){ 0x8080808080808080, 7, kind == WEIR_LANES_MAX8 };
	case WEIR_LANES_ADD16:
	case WEIR_LANES_MAX16:
		return (struct lanes){ 0x8000800080008000, 15, kind == WEIR_LANES_MAX16 };
	case WEIR_LANES_ADD32:
	case WEIR_LANES_MAX32:
		return (struct lanes){ 0x8000000080000000, 31, kind == WEIR_LANES_MAX32 };
	default:
		return (struct lanes){ 0x8000000000000000, 63, kind == WEIR_LANES_MAX64 };
	}
}

/* The tops are added apart, so that nothing carries into the next lane. */
static __always_inline __u64 add_lanes(__u64 a, __u64 b, __u64 tops)
{
	return ((a & ~tops) + (b & ~tops)) ^ ((a ^ b) & tops);
}

static __always_inline __u64 max_lanes(__u64 a, __u64 b, __u64 tops, __u32 top)
{
	__u64 low_ge = (a | tops) - (b & ~tops);
	__u64 ge = ((a & ~b) | (~(a ^ b) & low_ge)) & tops;

	return b ^ ((a ^ b) & (ge | (ge - (ge >> top))));
}

#endif
