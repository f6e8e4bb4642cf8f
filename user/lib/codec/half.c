// SPDX-License-Identifier: MIT
#include "lib/codec/half.h"

#include "common/util.h"
#include "lib/codec/fixed_point.h"

#define LANE_BIAS 0x8000
#define LANE_MOST 0x7fff

/* A block's values are below 2^(exp - 126), and this takes them below 2^15. */
static inline int shift_of(uint8_t exp)
{
	return 141 - (exp ? exp : 1);
}

VECTORIZED(void, half_encode, (in, blocks, exps, lanes), const float *in, size_t blocks,
	   const uint8_t *exps, uint16_t *lanes)
{
	/* Floats this large have no fraction, so the sum's low bits are the rounded integer. */
	const float rounder = 0x1.8p23f + LANE_BIAS;

	for (size_t b = 0; b < blocks; b++, in += CODEC_BLOCK, lanes += CODEC_BLOCK) {
		struct codec_scale scale = codec_split(shift_of(exps[b]));

		for (int i = 0; i < CODEC_BLOCK; i++) {
			int32_t lane = (int32_t)(bits_of_float(in[i] * scale.first * scale.second +
							       rounder) &
						 0x1ffff);
			bool finite = (bits_of_float(in[i]) & F32_EXP_MASK) != F32_EXP_MASK;

			lane = MIN(MAX(lane, LANE_BIAS - LANE_MOST), LANE_BIAS + LANE_MOST);
			lanes[i] = LANE_BIAS + ((lane - LANE_BIAS) & -finite);
		}
	}
}

/* The box has divided the sum by 2^shift, and each term's bias with it. */
VECTORIZED(void, half_decode, (chunk, lanes, blocks, exps, sums), const struct chunk *chunk,
	   const uint16_t *lanes, size_t blocks, const uint8_t *exps, double *sums)
{
	const int shift = (int)weir_narrowing(chunk_terms(chunk));
	const double bias = chunk_terms(chunk) * (LANE_BIAS * codec_pow2(-shift));
	const double reciprocal = 1.0 / chunk_divisor(chunk);

	for (size_t b = 0; b < blocks; b++, lanes += CODEC_BLOCK, sums += CODEC_BLOCK) {
		double unit = codec_pow2(shift - shift_of(exps[b])) * reciprocal;

		for (int i = 0; i < CODEC_BLOCK; i++)
			sums[i] = (lanes[i] - bias) * unit;
	}
}

VECTORIZED(void, half_widen, (lanes, count, wide), const uint16_t *lanes, size_t count,
	   uint32_t *wide)
{
	for (size_t i = 0; i < count; i++)
		wide[i] = lanes[i];
}
