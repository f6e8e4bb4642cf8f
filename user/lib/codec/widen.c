// SPDX-License-Identifier: MIT
#include "lib/codec/widen.h"

#include <float.h>
#include <string.h>

#include "common/util.h"
#include "lib/codec/fixed_point.h"

#define F16_FRACTION  10
#define F16_BIAS      15
#define F16_INFINITY  0x7c00
#define BF16_FRACTION 7
#define SIGN16	      0x8000
/* With up to so many ranks, a lane keeps every bit of the largest value. */
#define EXACT_RANKS 127

static inline float widen_f16(uint32_t half)
{
	const uint32_t rebias = (F32_BIAS - F16_BIAS) << F32_EXP_SHIFT;
	uint32_t size = half & (SIGN16 - 1), bits = size << (F32_EXP_SHIFT - F16_FRACTION);
	float tiny = (float)(int32_t)size * 0x1p-24f;
	/* Masks are used since the compiler will not vectorize a choice of products. */
	uint32_t special = -(uint32_t)(size >= F16_INFINITY);
	uint32_t subnormal = -(uint32_t)(size >> F16_FRACTION == 0);

	bits = (bits + rebias) | (special & F32_EXP_MASK);
	return float_of((bits & ~subnormal) | (bits_of_float(tiny) & subnormal) |
			(half & SIGN16) << 16);
}

VECTORIZED(const float *, widen, (chunk, room), const struct chunk *chunk, float *room)
{
	const uint16_t *in = chunk->in;

	if (chunk->type == WEIR_F32)
		return chunk->in;
	if (chunk->type == WEIR_BF16)
		for (size_t i = 0; i < chunk->count; i++)
			room[i] = float_of((uint32_t)in[i] << 16);
	else
		for (size_t i = 0; i < chunk->count; i++)
			room[i] = widen_f16(in[i]);
	return room;
}

/*
 * Adding a power of two whose last place is the result's last place makes the processor round, and
 * leaves the result's significand in the low bits.
 */
static inline uint16_t narrow_one(double value, int fraction, int bias)
{
	const int64_t infinity = (2 * bias + 1) << fraction;
	int64_t exponent, size;
	uint64_t bits = bits_of_double(value);
	double sum;
	exponent = (int64_t)(bits << 1 >> (F64_EXP_SHIFT + 1)) - F64_BIAS + bias;
	exponent = exponent < 1 ? 1 : exponent;
	sum = __builtin_fabs(value) + codec_pow2((int)exponent - bias + F64_EXP_SHIFT - fraction);

	size = ((exponent - 1) << fraction) + (uint32_t)bits_of_double(sum);
	return (size < infinity ? size : infinity) | (bits >> 48 & SIGN16);
}

VECTORIZED(void, narrow, (chunk, sums), const struct chunk *chunk, const double *sums)
{
	uint16_t *halves = chunk->out;
	float *floats = chunk->out;

	if (chunk->type == WEIR_F32)
		for (size_t i = 0; i < chunk->count; i++)
			floats[i] = (float)sums[i];
	else if (chunk->type == WEIR_BF16)
		for (size_t i = 0; i < chunk->count; i++)
			halves[i] = narrow_one(sums[i], BF16_FRACTION, F32_BIAS);
	else
		for (size_t i = 0; i < chunk->count; i++)
			halves[i] = narrow_one(sums[i], F16_FRACTION, F16_BIAS);
}

void put_nonfinite(const struct chunk *chunk, size_t index, bool positive, bool negative)
{
	const struct type *type = &types[chunk->type];
	uint64_t bits = type_infinity(type) | (negative ? type_top_bit(type) : 0);

	if (positive && negative)
		bits = type_nan(type);
	memcpy(chunk->out + index * type->bytes, &bits, type->bytes);
}

void keep_average_finite(const struct chunk *chunk)
{
	float *floats = chunk->out;
	double *doubles = chunk->out;

	if (chunk->op != WEIR_AVG || chunk->ranks <= EXACT_RANKS)
		return;
	for (size_t i = 0; chunk->type == WEIR_F32 && i < chunk->count; i++)
		floats[i] = MAX(MIN(floats[i], FLT_MAX), -FLT_MAX);
	for (size_t i = 0; chunk->type == WEIR_F64 && i < chunk->count; i++)
		doubles[i] = MAX(MIN(doubles[i], DBL_MAX), -DBL_MAX);
}
