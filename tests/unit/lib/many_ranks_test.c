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

static void encode(const struct chunk *chunk, const struct weir_scales *scales, const __u8 *exps,
		   struct round *round)
{
	if (chunk->precision == WEIR_PRECISION_ELEMENT)
		element_put(chunk, exps, round->payload);
	else
		block_put(codec_list()[0], chunk, scales, round->payload);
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
				     .wide = true };
	struct round one = { 0 }, sum = { 0 };
	struct weir_scales scales = { 0 };
	__u8 exps[CODEC_BLOCK];

	sum.hdr.lanes =
		precision == WEIR_PRECISION_ELEMENT ? WEIR_LANES_ADD32 : block_lanes(&chunk);
	block_scan(codec_list()[0], &chunk, &scales);
	element_scan(&chunk, exps);
	encode(&chunk, &scales, exps, &one);
	for (unsigned int rank = 0; rank < size; rank++)
		combine_data(&sum.hdr, &one.hdr, CODEC_BLOCK * sizeof(float));
	if (precision == WEIR_PRECISION_ELEMENT)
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
			for (int precision = WEIR_PRECISION_BLOCK; precision < PRECISION_COUNT;
			     precision++)
				check_bound(largest[j], sizes[i], precision);
}

TEST(infinities_are_counted_without_wrapping)
{
	float in[CODEC_BLOCK] = { INFINITY, -INFINITY, NAN }, out[CODEC_BLOCK];

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		average(in, out, sizes[i], WEIR_PRECISION_ELEMENT);
		assert_true(out[0] == INFINITY && out[1] == -INFINITY && isnan(out[2]) &&
			    out[3] == 0);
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
