// SPDX-License-Identifier: MIT
#include "lib/codec/combine.h"

#include "common/util.h"
#include "lib/codec/fixed_point.h"

#define ADD(a, b) ((a) + (b))
#define OR(a, b)  ((a) | (b))
#define XOR(a, b) ((a) ^ (b))

/* NOLINTBEGIN(bugprone-macro-parentheses): type is a type */
#define CASE(kind, type, op)                                                              \
	case WEIR_LANES_##kind:                                                           \
		for (size_t i = 0; i < length / sizeof(type); i++)                        \
			((type *)sum)[i] = op(((type *)sum)[i], ((const type *)more)[i]); \
		break
/* NOLINTEND(bugprone-macro-parentheses) */

static VECTORIZED void combine(enum weir_lanes lanes, void *restrict sum, const void *restrict more,
			       size_t length)
{
	switch (lanes) {
		CASE(ADD8, __u8, ADD);
		CASE(ADD16, __u16, ADD);
		CASE(ADD32, __u32, ADD);
		CASE(ADD64, __u64, ADD);
		CASE(MAX8, __u8, MAX);
		CASE(MAX16, __u16, MAX);
		CASE(MAX32, __u32, MAX);
		CASE(MAX64, __u64, MAX);
		CASE(OR, __u8, OR);
		CASE(XOR, __u8, XOR);
	default:
		break;
	}
}

void combine_data(struct weir_hdr *sum, const struct weir_hdr *more, size_t length)
{
	combine(WEIR_LANES_MAX8, &sum->meta, &more->meta, sizeof(sum->meta));
	combine(sum->lanes, packet_payload(sum), packet_payload(more), length);
}

void combine_openings(struct weir_hdr *sum, const struct weir_hdr *more, size_t length)
{
	if (sum->route & WEIR_FLAG_CONFLICT)
		return;
	if (!weir_calls_agree(&sum->meta, &more->meta)) {
		sum->route |= WEIR_FLAG_CONFLICT;
		sum->meta.calls[1] = more->meta.opening.call;
		return;
	}
	sum->meta.opening.dense |= more->meta.opening.dense;
	combine(sum->lanes, packet_payload(sum), packet_payload(more), length);
}
