// SPDX-License-Identifier: MIT
#include "lib/codec/combine.h"

#include "common/util.h"
#include "lib/codec/fixed_point.h"

#define ADD(a, b) ((a) + (b))
#define OR(a, b)  ((a) | (b))
#define XOR(a, b) ((a) ^ (b))

/* The maxima of a byte's four lanes of two bits. */
static inline __u8 max_twos(__u8 a, __u8 b)
{
	__u8 most = 0;

	for (unsigned int mask = 3; mask <= UINT8_MAX; mask <<= 2)
		most |= MAX((__u8)(a & mask), (__u8)(b & mask));
	return most;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): type is a type */
#define CASE(kind, type, op)                                                              \
	case WEIR_LANES_##kind:                                                           \
		for (size_t i = 0; i < length / sizeof(type); i++)                        \
			((type *)sum)[i] = op(((type *)sum)[i], ((const type *)more)[i]); \
		break
/* NOLINTEND(bugprone-macro-parentheses) */

static VECTORIZED(void, combine, (lanes, sum, more, length), enum weir_lanes lanes,
		  void *restrict sum, const void *restrict more, size_t length)
{
	switch (lanes) {
		CASE(ADD8, __u8, ADD);
		CASE(ADD16, __u16, ADD);
		CASE(ADD32, __u32, ADD);
		CASE(ADD64, __u64, ADD);
		CASE(MAX2, __u8, max_twos);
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

void combiner_start(struct combiner *combiner, struct weir_hdr *sum, size_t length)
{
	combiner->sum = sum;
	combiner->length = length;
	combiner->widened = false;
}

static VECTORIZED(void, add_widened, (combiner, packet), struct combiner *combiner,
		  const struct weir_hdr *packet)
{
	const uint16_t *lanes = packet_payload(packet);
	const uint32_t shift = weir_narrowing(packet->terms);
	const size_t count = combiner->length / sizeof(*lanes);

	if (combiner->sum->lanes == WEIR_LANES_WIDEN16)
		for (size_t i = 0; i < count; i++)
			combiner->wide[i] += (uint32_t)lanes[i] << shift;
	else if (packet->terms > 1)
		for (size_t i = 0; i < count; i++)
			combiner->wide[i] += weir_sum_of_lane(lanes[i]);
	else
		for (size_t i = 0; i < count; i++)
			combiner->wide[i] += (int16_t)lanes[i];
}

void combiner_add(struct combiner *combiner, const struct weir_hdr *more)
{
	struct weir_hdr *sum = combiner->sum;

	combine_data(sum, more, combiner->length);
	if (sum->lanes != WEIR_LANES_WIDEN16 && sum->lanes != WEIR_LANES_FLOATING)
		return;
	if (!combiner->widened) {
		combiner->widened = true;
		combiner->terms = sum->terms;
		memset(combiner->wide, 0, 2 * combiner->length);
		add_widened(combiner, sum);
	}
	add_widened(combiner, more);
	combiner->terms += more->terms;
	/* In floating lanes, the number only tells a sum from a single term. */
	sum->terms = sum->lanes == WEIR_LANES_FLOATING ? 2 : combiner->terms;
}

VECTORIZED(void, narrow_sums, (wide, count, terms, lanes), const uint32_t *wide, size_t count,
	   unsigned int terms, uint16_t *lanes)
{
	const uint32_t shift = weir_narrowing(terms), below_one = (1U << shift) - 1;

	for (size_t i = 0; i < count; i++)
		lanes[i] = (wide[i] + below_one / 2 + (wide[i] >> shift & below_one & 1)) >> shift;
}

VECTORIZED(void, combiner_finish, (combiner), struct combiner *combiner)
{
	const size_t count = combiner->widened ? combiner->length / sizeof(uint16_t) : 0;
	uint16_t *lanes = packet_payload(combiner->sum);

	if (combiner->sum->lanes == WEIR_LANES_FLOATING)
		for (size_t i = 0; i < count; i++)
			lanes[i] = weir_lane_of_sum((int32_t)combiner->wide[i]);
	else if (count)
		narrow_sums(combiner->wide, count, combiner->terms, lanes);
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
