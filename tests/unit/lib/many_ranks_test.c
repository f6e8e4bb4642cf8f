// SPDX-License-Identifier: MIT
/* Sums of more ranks than one box seats, up to the most that a job can have. */
#include <float.h>
#include <math.h>

#include "common/share.h"
#include "common/util.h"
#include "lib/codec/block.h"
#include "lib/codec/combine.h"
#include "lib/codec/element.h"
#include "support/test.h"
#include "support/vectors.h"

static const unsigned int sizes[] = { 65, 127, 128, 257, 4096, 32769, WEIR_MAX_SIZE };

struct round {
	struct weir_hdr hdr;
	__u64 payload[CODEC_BLOCK];
};

static bool has_own_scales(enum weir_precision precision)
{
	return precision == WEIR_PRECISION_ELEMENT || precision == WEIR_PRECISION_LEVEL;
}

static void encode(const struct chunk *chunk, const struct weir_scales *scales, const __u8 *exps,
		   struct round *round)
{
	if (has_own_scales(chunk->precision))
		element_put(chunk, exps, round->payload);
	else
		block_put(codec_list()[0], chunk, scales, round->payload);
}

/* A box adds that many equal packets of one term so. A worker's header cannot count as high. */
static void add_widened(const struct round *one, unsigned int size, struct round *sum)
{
	for (unsigned int i = 0; i < CODEC_BLOCK; i++) {
		uint16_t lane;

		memcpy(&lane, (const char *)one->payload + 2UL * i, sizeof(lane));
		lane = (uint16_t)rint(ldexp((double)lane * size, -(int)weir_narrowing(size)));
		memcpy((char *)sum->payload + 2UL * i, &lane, sizeof(lane));
	}
}

/* Every rank has the same values, which is the worst case for overflow and for rounding. */
static void average(const float *in, float *out, unsigned int size, enum weir_precision precision)
{
	const struct chunk chunk = { .in = in,
				     .out = out,
				     .count = CODEC_BLOCK,
				     .type = WEIR_F32,
				     .op = WEIR_AVG,
				     .ranks = size,
				     .precision = precision,
				     .short_lanes = precision == WEIR_PRECISION_HALF };
	struct round one = { 0 }, sum = { 0 };
	struct weir_scales scales = { 0 };
	__u8 exps[CODEC_BLOCK];

	sum.hdr.lanes = has_own_scales(precision) ? WEIR_LANES_ADD64 : block_lanes(&chunk);
	block_scan(codec_list()[0], &chunk, &scales);
	element_scan(&chunk, exps);
	encode(&chunk, &scales, exps, &one);
	for (unsigned int rank = 0; rank < size; rank++)
		combine_data(&sum.hdr, &one.hdr, CODEC_BLOCK * sizeof(float));
	if (sum.hdr.lanes == WEIR_LANES_WIDEN16)
		add_widened(&one, size, &sum);
	if (has_own_scales(precision))
		element_get(&chunk, exps, sum.payload);
	else
		block_get(codec_list()[0], &chunk, &scales, sum.payload, NULL);
}

static void check_bound(float largest, unsigned int size, enum weir_precision precision)
{
	double first = (precision == WEIR_PRECISION_HALF ? 0x1p-13 : size * 0x1p-29) *
		       fmax(largest, 0x1p-126);
	float in[CODEC_BLOCK] = { largest, -largest }, out[CODEC_BLOCK];

	for (unsigned int i = 2; i < CODEC_BLOCK; i++)
		in[i] = (float)(int16_t)vectors_mix(size + i) * 0x1p-15F * largest;
	average(in, out, size, precision);
	for (unsigned int i = 0; i < CODEC_BLOCK; i++)
		if (!(fabs((double)out[i] - in[i]) <= first + 0x1p-23 * fabsf(in[i]) + 0x1p-149))
			fail_msg("%u ranks, precision %d: %a for %a", size, precision, out[i],
				 in[i]);
}

TEST(averages_keep_their_bound)
{
	static const float largest[] = { 0x1.fffffep-1F, 1, 0x1p-140F, FLT_MIN, FLT_MAX };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		for (size_t j = 0; j < ARRAY_SIZE(largest); j++)
			for (int precision = WEIR_PRECISION_BLOCK; precision <= WEIR_PRECISION_HALF;
			     precision++)
				check_bound(largest[j], sizes[i], precision);
}

/* The default's bound has no exception for subnormals, and each element has its own M. */
TEST(levels_keep_their_bound_at_every_exponent)
{
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		for (int exponent = -149; exponent < 128; exponent += CODEC_BLOCK / 2) {
			float in[CODEC_BLOCK], out[CODEC_BLOCK];

			/* The least of each binade that has to be rounded, and the largest. */
			for (int j = 0; j < CODEC_BLOCK; j++)
				in[j] = (float)ldexp(j % 2 ? -0x1.fffffep0 : 1 + sizes[i] * 0x1p-25,
						     MIN(exponent + j / 2, 127));
			average(in, out, sizes[i], WEIR_PRECISION_LEVEL);
			for (int j = 0; j < CODEC_BLOCK; j++)
				if (!(fabs((double)out[j] - in[j]) <=
				      (sizes[i] * 0x1p-24 + 0x1p-23) * fabsf(in[j])))
					fail_msg("%u ranks: %a for %a", sizes[i], out[j], in[j]);
		}
	}
}

/* A count of negative infinities can set its lane's top bit, which must not pass for a borrow. */
TEST(infinities_are_counted_without_wrapping)
{
	float in[CODEC_BLOCK] = { INFINITY, -INFINITY, NAN, 0, -INFINITY, 0, -1, NAN };
	float out[CODEC_BLOCK];

	for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++) {
		average(in, out, sizes[i / 2],
			i % 2 ? WEIR_PRECISION_LEVEL : WEIR_PRECISION_ELEMENT);
		assert_memory_equal(in, out, sizeof(in));
	}
}

TEST(the_largest_doubles_have_a_finite_average)
{
	const double in[] = { DBL_MAX, -DBL_MAX };
	double out[2];
	const struct chunk chunk = { .in = in,
				     .out = out,
				     .count = 2,
				     .type = WEIR_F64,
				     .op = WEIR_AVG,
				     .ranks = WEIR_MAX_SIZE };
	int64_t lanes[2];
	__u16 exps[2];

	element_scan(&chunk, exps);
	element_put(&chunk, exps, lanes);
	lanes[0] *= WEIR_MAX_SIZE;
	lanes[1] *= WEIR_MAX_SIZE;
	element_get(&chunk, exps, lanes);
	assert_memory_equal(in, out, sizeof(in));
}

TEST(a_share_shows_a_rank_that_is_there_twice)
{
	struct weir_share all = { 0 }, twice = { 0 };

	for (unsigned int rank = 0; rank < 1000; rank++) {
		/* The plain sum of these ranks is right. */
		struct weir_share one = share_of(rank),
				  other = share_of(rank + (rank == 500) - (rank == 700));

		assert_false(share_is_whole(&all, 1000));
		share_add(&all, &one);
		share_add(&twice, &other);
	}
	assert_true(share_is_whole(&all, 1000));
	assert_false(share_is_whole(&twice, 1000));
}

TEST_MAIN()
