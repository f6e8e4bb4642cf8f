// SPDX-License-Identifier: MIT
#include "lib/codec/element.h"

#include "common/util.h"
#include "lib/codec/fixed_point.h"
#include "lib/codec/widen.h"

#define F32_NONFINITE 0xff
#define F64_NONFINITE 0x7ff

/* A lane's low half counts positive infinities, and its next 16 bits negative. NaN is both. */
#define NEGATIVE_SHIFT 16

static inline int32_t count_signs(double value)
{
	return __builtin_isfinite(value) ? 0 : (!(value < 0)) | (!(value > 0)) << NEGATIVE_SHIFT;
}

static void put_counted(const struct chunk *chunk, size_t index, int64_t signs)
{
	put_nonfinite(chunk, index, (uint16_t)signs, signs >> NEGATIVE_SHIFT);
}

static VECTORIZED void scan_floats(const struct chunk *chunk, uint8_t *exps)
{
	float room[CHUNK_FLOATS];
	const float *values = widen(chunk, room);

	for (size_t i = 0, count = chunk->count; i < count; i++)
		exps[i] = bits_of_float(values[i]) >> F32_EXP_SHIFT;
}

static bool any_nonfinite(const uint8_t *exps, size_t count)
{
	return memchr(exps, F32_NONFINITE, count);
}

static VECTORIZED void put_floats(const struct chunk *chunk, const uint8_t *exps, int32_t *lanes)
{
	/* Doubles this large have no fraction, so the sum's low bits are the rounded integer. */
	const double rounder = 0x1.8p52;
	const unsigned int ranks = chunk->ranks;
	float room[CHUNK_FLOATS];
	const float *values = widen(chunk, room);

	for (size_t i = 0; i < chunk->count; i++)
		lanes[i] = (int32_t)bits_of_double(
			values[i] * codec_pow2(codec_shift(exps[i], ranks)) + rounder);
	if (!any_nonfinite(exps, chunk->count))
		return;
	for (size_t i = 0; i < chunk->count; i++)
		if (exps[i] == F32_NONFINITE)
			lanes[i] = count_signs(values[i]);
}

static VECTORIZED void get_floats(const struct chunk *chunk, const uint8_t *exps,
				  const int32_t *lanes)
{
	const double divisor = chunk_divisor(chunk);
	double sums[CHUNK_FLOATS];

	for (size_t i = 0; i < chunk->count; i++)
		sums[i] = lanes[i] * codec_pow2(-codec_shift(exps[i], chunk->ranks));
	for (size_t i = 0; divisor > 1 && i < chunk->count; i++)
		sums[i] /= divisor;
	narrow(chunk, sums);
	keep_average_finite(chunk);
	if (!any_nonfinite(exps, chunk->count))
		return;
	for (size_t i = 0; i < chunk->count; i++)
		if (exps[i] == F32_NONFINITE)
			put_counted(chunk, i, lanes[i]);
}

/* As codec_shift(), for values below 2^(exp - 1022) in 64 bits. */
static int double_shift(uint16_t exp, unsigned int ranks)
{
	return 1085 - (32 - __builtin_clz(ranks)) - (exp ? exp : 1);
}

/* Multiplies by 2^shift in two steps, since no double can hold the largest such powers. */
static double scale(double value, int shift)
{
	return value * codec_pow2(shift / 2) * codec_pow2(shift - shift / 2);
}

static int64_t round_to_even(double value)
{
	double rounder = __builtin_copysign(0x1p52, value);

	return (int64_t)(__builtin_fabs(value) < 0x1p52 ? value + rounder - rounder : value);
}

static void scan_doubles(const struct chunk *chunk, uint16_t *exps)
{
	const double *values = chunk->in;

	for (size_t i = 0; i < chunk->count; i++)
		exps[i] = bits_of_double(values[i]) >> F64_EXP_SHIFT & F64_NONFINITE;
}

static void put_doubles(const struct chunk *chunk, const uint16_t *exps, int64_t *lanes)
{
	const double *values = chunk->in;

	for (size_t i = 0; i < chunk->count; i++)
		lanes[i] = exps[i] == F64_NONFINITE ?
				   count_signs(values[i]) :
				   round_to_even(
					   scale(values[i], double_shift(exps[i], chunk->ranks)));
}

/* The remainder keeps an average of equal values exact, though their sum has more than 53 bits. */
static double divide(int64_t sum, int64_t divisor)
{
	int64_t whole;

	if (divisor <= 1)
		return (double)sum;
	whole = sum / divisor;
	return (double)whole + (double)(sum % divisor) / (double)divisor;
}

static void get_doubles(const struct chunk *chunk, const uint16_t *exps, const int64_t *lanes)
{
	double *out = chunk->out;

	for (size_t i = 0; i < chunk->count; i++)
		out[i] = scale(divide(lanes[i], chunk_divisor(chunk)),
			       -double_shift(exps[i], chunk->ranks));
	keep_average_finite(chunk);
	for (size_t i = 0; i < chunk->count; i++)
		if (exps[i] == F64_NONFINITE)
			put_counted(chunk, i, lanes[i]);
}

void element_scan(const struct chunk *chunk, void *exps)
{
	if (chunk->type == WEIR_F64)
		scan_doubles(chunk, exps);
	else
		scan_floats(chunk, exps);
}

void element_put(const struct chunk *chunk, const void *exps, void *payload)
{
	if (chunk->type == WEIR_F64)
		put_doubles(chunk, exps, payload);
	else
		put_floats(chunk, exps, payload);
}

void element_get(const struct chunk *chunk, const void *exps, const void *payload)
{
	if (chunk->type == WEIR_F64)
		get_doubles(chunk, exps, payload);
	else
		get_floats(chunk, exps, payload);
}

/* The most values in a small call, which it has if they are 16 bits wide. */
#define SMALL_VALUES (WEIR_MIN_PAYLOAD / 2)

union exps {
	uint8_t floats[SMALL_VALUES];
	uint16_t doubles[SMALL_VALUES / 2];
};

union lanes {
	int32_t floats[SMALL_VALUES];
	int64_t doubles[SMALL_VALUES / 2];
};

void element_sum_locally(const struct chunk *chunk, size_t stride)
{
	const bool doubles = chunk->type == WEIR_F64;
	union exps largest = { 0 }, exps = { 0 };
	union lanes sums = { 0 }, lanes = { 0 };
	struct chunk one = *chunk;

	for (size_t rank = 0; rank < chunk->ranks; rank++) {
		one.in = chunk->in + rank * stride;
		element_scan(&one, &exps);
		for (size_t i = 0; i < chunk->count; i++)
			if (doubles)
				largest.doubles[i] = MAX(largest.doubles[i], exps.doubles[i]);
			else
				largest.floats[i] = MAX(largest.floats[i], exps.floats[i]);
	}
	for (size_t rank = 0; rank < chunk->ranks; rank++) {
		one.in = chunk->in + rank * stride;
		element_put(&one, &largest, &lanes);
		for (size_t i = 0; i < chunk->count; i++)
			if (doubles)
				sums.doubles[i] += lanes.doubles[i];
			else
				sums.floats[i] += lanes.floats[i];
	}
	element_get(chunk, &largest, &sums);
}
