// SPDX-License-Identifier: MIT
/* Level precision: its bits, how its levels are compressed, and its error beside a ring's. */
#include <math.h>

#include "common/util.h"
#include "lib/codec/combine.h"
#include "lib/codec/element.h"
#include "lib/codec/fixed_point.h"
#include "lib/codec/levels.h"
#include "lib/codec/plain.h"
#include "lib/codec/widen.h"
#include "support/test.h"
#include "support/vectors.h"

#define GROUPS 4
#define VALUES ((size_t)GROUPS * LEVEL_GROUP)
#define RANKS  5

struct round {
	struct weir_hdr hdr;
	__u8 payload[WEIR_MAX_PAYLOAD];
};

static uint64_t draw(uint64_t limit)
{
	static uint64_t state;

	return vectors_mix(++state) % limit;
}

/* Adds the ranks' packets into the first, as a box does. */
static const void *add_up(struct round *rounds, unsigned int ranks, enum weir_lanes lanes,
			  size_t length)
{
	struct combiner combiner;

	for (unsigned int rank = 0; rank < ranks; rank++)
		rounds[rank].hdr = (struct weir_hdr){ .lanes = lanes, .terms = 1 };
	combiner_start(&combiner, &rounds->hdr, length);
	for (unsigned int rank = 1; rank < ranks; rank++)
		combiner_add(&combiner, &rounds[rank].hdr);
	combiner_finish(&combiner);
	return rounds->payload;
}

/* Returns how many repairs it took. */
static size_t agree(uint8_t levels[RANKS][VALUES])
{
	static struct round rounds[RANKS];
	struct level_range ranges[GROUPS];
	uint32_t places[RANKS][VALUES];
	size_t repairs = 0;

	for (int rank = 0; rank < RANKS; rank++)
		levels_put_ranges(levels[rank], GROUPS, (void *)rounds[rank].payload);
	memcpy(ranges, add_up(rounds, RANKS, WEIR_LANES_MAX8, sizeof(ranges)), sizeof(ranges));
	for (int rank = 0; rank < RANKS; rank++)
		levels_put_codes(levels[rank], ranges, GROUPS, rounds[rank].payload);
	add_up(rounds, RANKS, WEIR_LANES_MAX2, VALUES / CODES_PER_BYTE);
	for (int rank = 0; rank < RANKS; rank++)
		levels_get_codes(levels[rank], ranges, GROUPS, rounds->payload);
	for (int rank = 0; rank < RANKS; rank++) {
		repairs = levels_find_repairs(levels[rank], ranges, GROUPS, places[rank]);
		levels_put_repairs(levels[rank], places[rank], repairs, rounds[rank].payload);
	}
	add_up(rounds, RANKS, WEIR_LANES_MAX8, repairs);
	for (int rank = 0; rank < RANKS; rank++)
		levels_get_repairs(levels[rank], places[rank], repairs, rounds->payload);
	return repairs;
}

TEST(compressed_levels_are_the_maxima)
{
	for (int top = 1; top < 54; top++) {
		for (int spread = 1; spread <= top; spread++) {
			uint8_t levels[RANKS][VALUES], most[VALUES] = { 0 };
			size_t repairs;

			for (size_t i = 0; i < RANKS * VALUES; i++) {
				uint8_t *level = &levels[i / VALUES][i % VALUES];

				*level = draw(2) ? top - draw(spread) : 0;
				most[i % VALUES] = MAX(most[i % VALUES], *level);
			}
			repairs = agree(levels);
			assert_int_equal(repairs > 0, spread > 4);
			for (int rank = 0; rank < RANKS; rank++)
				assert_memory_equal(levels[rank], levels[0], VALUES);
			/* Zero is zero at any level. */
			for (size_t i = 0; i < VALUES; i++)
				assert_true(!most[i] || levels[0][i] == most[i]);
		}
	}
}

/* docs/training/precision.md's arithmetic, one value at a time. It holds whatever the CPU. */
TEST(float32_has_the_documented_bits)
{
	static const struct {
		unsigned int ranks;
		int headroom;
	} rows[] = {
		{ 1, 1 }, { 2, 1 }, { 7, 3 }, { 8, 3 }, { 128, 7 }, { 256, 9 }, { 65535, 16 }
	};
	float in[VALUES], out[VALUES];
	int64_t pairs[VALUES / 2];
	uint8_t levels[VALUES];

	for (size_t trial = 0; trial < 50 * ARRAY_SIZE(rows); trial++) {
		const size_t row = trial % ARRAY_SIZE(rows);
		const struct chunk chunk = { in,
					     out,
					     VALUES,
					     WEIR_F32,
					     WEIR_AVG,
					     rows[row].ranks,
					     .precision = WEIR_PRECISION_LEVEL };

		for (size_t i = 0; i < VALUES; i++)
			in[i] = float_of((1 + draw(F32_EXP_MASK - 1)) >> (draw(4) ? 0 : draw(31)) |
					 1 | draw(2) << 31);
		element_scan(&chunk, levels);
		for (size_t i = 0; i < VALUES; i++) {
			assert_int_equal(levels[i], (int)ceil((ilogbf(in[i]) + 127 + 26) / 7.0));
			/* As if another rank had a larger value. */
			levels[i] = MIN(levels[i] + (i % 3 == 0), 40);
		}
		element_put(&chunk, levels, pairs);
		element_get(&chunk, levels, pairs);
		for (size_t i = 0; i < VALUES; i++) {
			double unit = ldexp(1, 7 * levels[i] - 26 + rows[row].headroom - 157);
			int64_t lane = llrint(in[i] / unit);
			float average = (float)((double)lane * (unit * (1.0 / chunk.ranks)));

			pairs[i / 2] -= i % 2 ? lane * (1LL << 32) : lane;
			assert_true(i % 2 == 0 || !pairs[i / 2]);
			assert_int_equal(bits_of_float(out[i]), bits_of_float(average));
		}
	}
}

#define MOST_TERMS 1024

static const unsigned int sizes[] = { 1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 256, MOST_TERMS };

static void sum_in_short_lanes(struct chunk chunk, uint16_t in[][VALUES])
{
	static struct round rounds[MOST_TERMS];
	uint8_t levels[VALUES] = { 0 }, own[VALUES];

	if (chunk.ranks == 2) {
		chunk.paired = true;
		for (unsigned int rank = 0; rank < 2; rank++) {
			chunk.in = in[rank];
			plain_put(&chunk, rounds[rank].payload);
		}
		plain_get(&chunk,
			  add_up(rounds, 2, plain_lanes(chunk.type, chunk.op), sizeof(*in)));
		return;
	}
	for (unsigned int rank = 0; rank < chunk.ranks; rank++) {
		chunk.in = in[rank];
		element_scan(&chunk, own);
		levels_raise(levels, own, VALUES);
	}
	for (unsigned int rank = 0; rank < chunk.ranks; rank++) {
		chunk.in = in[rank];
		element_put(&chunk, levels, rounds[rank].payload);
	}
	element_get(&chunk, levels,
		    add_up(rounds, chunk.ranks, element_lanes(&chunk), element_wire_bytes(&chunk)));
}

static uint16_t rounded(enum weir_type type, double value)
{
	uint16_t bits;

	narrow(&(struct chunk){ .out = &bits, .count = 1, .type = type }, &value);
	return bits;
}

static double real(enum weir_type type, uint16_t bits)
{
	float room;

	return *widen(&(struct chunk){ .in = &bits, .count = 1, .type = type }, &room);
}

/*
 * Our root mean square error over a ring's, for uniform terms around a mean. If they are sparse,
 * only about three of an element's terms are not zero.
 */
static double error_beside_a_ring(enum weir_type type, unsigned int ranks, double scale,
				  double mean, bool sparse)
{
	static uint16_t in[MOST_TERMS][VALUES];
	uint16_t out[VALUES];
	double ours = 0, rings = 0;

	for (size_t i = 0; i < ranks * VALUES; i++)
		in[i / VALUES][i % VALUES] =
			sparse && draw(ranks) >= 3 ?
				0 :
				rounded(type, scale * (mean + (double)draw(1 << 20) * 0x1p-19 - 1));
	sum_in_short_lanes((struct chunk){ NULL, out, VALUES, type, WEIR_SUM, ranks,
					   WEIR_PRECISION_LEVEL, .short_lanes = true },
			   in);
	for (size_t i = 0; i < VALUES; i++) {
		double exact = 0, ring = 0;

		for (unsigned int rank = 0; rank < ranks; rank++) {
			exact += real(type, in[rank][i]);
			ring = real(type, rounded(type, ring + real(type, in[rank][i])));
		}
		ours += pow(real(type, out[i]) - exact, 2);
		rings += pow(ring - exact, 2);
	}
	return sqrt(ours / rings);
}

/* A ring of two rounds only once, so the ratio is then 1. The scales meet every place in a level.
 */
TEST(sixteen_bit_floats_are_as_accurate_as_in_a_ring)
{
	for (enum weir_type type = WEIR_F16; type <= WEIR_BF16; type++)
		for (size_t i = 1; i < ARRAY_SIZE(sizes); i++)
			for (int trial = 0; trial < 18; trial++) {
				const bool sparse = trial % 3 == 2;
				double ratio;

				if (sparse && sizes[i] <= most_widened_terms(type))
					continue;
				ratio = error_beside_a_ring(type, sizes[i], ldexp(1, trial / 3 - 2),
							    trial % 3 == 1, sparse);
				if (!(ratio <= 1))
					fail_msg(
						"%s, %u ranks, trial %d: %.2f times a ring's error",
						types[type].name, sizes[i], trial, ratio);
			}
}

/* Random bits hold subnormals, infinities and NaNs, and sums that overflow. */
TEST(two_ranks_get_the_rounded_sum_of_any_16_bit_floats)
{
	uint16_t in[2][VALUES], out[VALUES];

	for (int trial = 0; trial < 400; trial++) {
		const enum weir_type type = trial % 2 ? WEIR_F16 : WEIR_BF16;
		const enum weir_op op = trial & 2 ? WEIR_AVG : WEIR_SUM;

		for (size_t i = 0; i < VALUES; i++) {
			in[0][i] = draw(1 << 16);
			in[1][i] = in[0][i] ^ draw(1 << draw(17)) ^ draw(2) << 15;
		}
		sum_in_short_lanes((struct chunk){ NULL, out, VALUES, type, op, .ranks = 2 }, in);
		for (size_t i = 0; i < VALUES; i++) {
			double sum = real(type, in[0][i]) + real(type, in[1][i]);

			assert_int_equal(out[i],
					 isnan(sum) ? type_nan(&types[type]) :
					 !sum	    ? 0 :
						      rounded(type, op == WEIR_AVG ? sum / 2 : sum));
		}
	}
}

/* Masked sums, such as those of a sharded embedding, rely on this. */
TEST(a_16_bit_value_that_only_one_rank_has_comes_back_exactly)
{
	static uint16_t in[MOST_TERMS][VALUES];
	uint16_t out[VALUES];

	for (enum weir_type type = WEIR_F16; type <= WEIR_BF16; type++)
		for (size_t size = 0; size < ARRAY_SIZE(sizes); size++) {
			const unsigned int ranks = sizes[size];

			memset(in, 0, sizeof(in));
			for (size_t i = 0; i < VALUES; i++)
				in[i % ranks][i] = (1 + draw(type == WEIR_F16 ? 0x7bff : 0x7f7f)) |
						   draw(2) << 15;
			sum_in_short_lanes((struct chunk){ NULL, out, VALUES, type, WEIR_SUM, ranks,
							   WEIR_PRECISION_LEVEL,
							   .short_lanes = true },
					   in);
			for (size_t i = 0; i < VALUES; i++)
				assert_int_equal(out[i], in[i % ranks][i]);
		}
}

/* Each element has another number of each infinity, from none up to one on every rank. */
TEST(short_lanes_tell_the_infinities_apart)
{
	static uint16_t in[MOST_TERMS][VALUES];
	uint16_t out[VALUES];

	for (size_t size = 0; size < ARRAY_SIZE(sizes); size++) {
		const unsigned int ranks = sizes[size];
		double exact[VALUES] = { 0 };

		for (size_t i = 0; i < VALUES; i++) {
			unsigned int first = draw(2) * draw(ranks + 1),
				     second = draw(2) * draw(ranks + 1);
			double infinity = i % 2 ? INFINITY : -INFINITY;

			for (unsigned int rank = 0; rank < ranks; rank++) {
				double value = rank < first  ? infinity :
					       rank < second ? -infinity :
							       1;

				in[rank][i] = isinf(value) ? 0x7f80 | (value < 0) << 15 : 0x3f80;
				exact[i] += value;
			}
		}
		sum_in_short_lanes((struct chunk){ NULL, out, VALUES, WEIR_BF16, WEIR_SUM, ranks,
						   WEIR_PRECISION_LEVEL, .short_lanes = true },
				   in);
		for (size_t i = 0; i < VALUES; i++)
			assert_true(isnan(exact[i]) ? isnan(real(WEIR_BF16, out[i])) :
						      real(WEIR_BF16, out[i]) == exact[i]);
	}
}

TEST_MAIN()
