// SPDX-License-Identifier: MIT
#include "lib/codec/element.h"

#include "common/util.h"
#include "lib/codec/grid.h"
#include "lib/codec/widen.h"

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

/*
 * A short lane has no room for two counts. So there minus infinity and NaN have a level above that
 * of plus infinity, and the lane counts plus infinity and NaN, above the bits that a box may drop.
 */
#define SHORT_POSITIVE 64

static inline int16_t true_exponent(float value)
{
	const int32_t size = (int32_t)(bits_of_float(value) & INT32_MAX);
	/* A subnormal's bits are its size in units of 2^-149. For a normal this is above 0. */
	const int32_t below_normal = (int32_t)(bits_of_float((float)size) >> F32_EXP_SHIFT) - 149;

	return (int16_t)((size >> F32_EXP_SHIFT) + MIN(below_normal, 0));
}

static VECTORIZED(void, scan_floats, (chunk, exps), const struct chunk *chunk,
		  uint8_t *restrict exps)
{
	const struct grid grid = grid_of(chunk);
	/* Vectors cannot divide. For such small numbers, a product's high half is exact. */
	const uint16_t reciprocal = howmany(1 << 16, grid.step);
	const size_t count = chunk->count;
	float room[CHUNK_FLOATS];
	const float *values = widen(chunk, room);

	chunk_prefetch(chunk, chunk->in);
	if (chunk->precision != WEIR_PRECISION_LEVEL) {
		for (size_t i = 0; i < count; i++)
			exps[i] = bits_of_float(values[i]) >> F32_EXP_SHIFT;
		return;
	}
	for (size_t i = 0; i < count; i++) {
		int16_t above = (int16_t)(true_exponent(values[i]) - grid.offset + grid.step - 1);

		exps[i] = (uint32_t)(uint16_t)MAX(above, 0) * reciprocal >> 16;
	}
	for (size_t i = 0, shorts = chunk->short_lanes ? count : 0; i < shorts; i++)
		exps[i] += (exps[i] == grid.nonfinite) & (bits_of_float(values[i]) != F32_EXP_MASK);
}

/* The shift, placed so that adding it to a double's bits multiplies that by 2^shift. */
static inline uint64_t shift_bits(struct grid grid, int16_t origin, uint8_t exp)
{
	return (uint64_t)(uint16_t)(origin - grid.offset - grid.step * MAX(exp, 1))
	       << F64_EXP_SHIFT;
}

/*
 * Lanes travel in pairs, as the signed number high * 2^32 + low, which the box adds in a single
 * instruction. A negative low lane borrows one from the high lane, and this is that one.
 */
static inline uint64_t borrow_of(uint64_t pair)
{
	return (pair & 1U << 31) << 1;
}

static VECTORIZED(void, pack_shorts, (chunk, exps, lanes, shorts), const struct chunk *chunk,
		  const uint8_t *restrict exps, const int32_t *restrict lanes,
		  uint16_t *restrict shorts)
{
	const uint16_t bias = has_floating_lanes(chunk) ? 0 : SHORT_BIAS;

	for (size_t i = 0, count = chunk->count; i < count; i++)
		shorts[i] = lanes[i] + (exps[i] ? bias : 0);
}

static VECTORIZED(void, unpack_shorts, (chunk, exps, shorts, lanes), const struct chunk *chunk,
		  const uint8_t *restrict exps, const uint16_t *restrict shorts,
		  int32_t *restrict lanes)
{
	const uint32_t terms = chunk_terms(chunk), shift = narrowing_of(terms);
	const size_t count = chunk->count;

	if (has_floating_lanes(chunk))
		for (size_t i = 0; i < count; i++)
			lanes[i] = (int32_t)weir_sum_of_lane(shorts[i]);
	else
		for (size_t i = 0; i < count; i++)
			lanes[i] = (int32_t)((((uint32_t)shorts[i] << shift) - terms * SHORT_BIAS) &
					     -(uint32_t)(exps[i] != 0));
}

static VECTORIZED(void, pack_pairs, (count, lanes), size_t count, void *lanes)
{
	weir_word *pairs = lanes;

	if (count % 2)
		((int32_t *)lanes)[count] = 0;
	for (size_t i = 0; i < howmany(count, 2); i++)
		pairs[i] -= borrow_of(pairs[i]);
}

static VECTORIZED(void, unpack_pairs, (count, pairs, lanes), size_t count,
		  const weir_word *restrict pairs, weir_word *restrict lanes)
{
	for (size_t i = 0; i < howmany(count, 2); i++)
		lanes[i] = pairs[i] + borrow_of(pairs[i]);
}

static VECTORIZED(void, put_floats, (chunk, exps, payload), const struct chunk *chunk,
		  const uint8_t *restrict exps, void *restrict payload)
{
	/* Doubles this large have no fraction, so the sum's low bits are the rounded integer. */
	const double rounder = 0x1.8p52;
	const struct grid grid = grid_of(chunk);
	const int16_t origin = shift_origin(chunk);
	const size_t count = chunk->count;
	float room[CHUNK_FLOATS];
	const float *values = widen(chunk, room);
	int32_t unpacked[CHUNK_FLOATS] __attribute__((aligned(WEIR_LINE)));
	int32_t *lanes = chunk->short_lanes ? unpacked : payload;
	uint8_t highest = 0;

	chunk_prefetch(chunk, chunk->in);
	for (size_t i = 0; i < count; i++) {
		double scale = double_of(bits_of_double(1) + shift_bits(grid, origin, exps[i]));

		lanes[i] = (int32_t)bits_of_double(values[i] * scale + rounder);
		highest = MAX(highest, exps[i]);
	}
	for (size_t i = 0; highest >= grid.nonfinite && i < count; i++)
		if (exps[i] >= grid.nonfinite)
			lanes[i] = chunk->short_lanes ?
					   (count_signs(values[i]) & 1) * SHORT_POSITIVE :
					   count_signs(values[i]);
	if (chunk->short_lanes)
		pack_shorts(chunk, exps, lanes, payload);
	else
		pack_pairs(count, lanes);
}

/* Fills lanes from a result, and says whether any element is NaN or infinite on some rank. */
static VECTORIZED(bool, unpack, (chunk, exps, payload, lanes), const struct chunk *chunk,
		  const uint8_t *exps, const void *payload, int32_t *lanes)
{
	const uint8_t nonfinite = grid_of(chunk).nonfinite;
	const size_t count = chunk->count;
	uint8_t highest = 0;

	for (size_t i = 0; i < count; i++)
		highest = MAX(highest, exps[i]);
	if (chunk->short_lanes) {
		unpack_shorts(chunk, exps, payload, lanes);
		return highest >= nonfinite;
	}
	unpack_pairs(count, payload, (weir_word *)lanes);
	/* Counts of infinities are unsigned, so their top bit is no sign of a borrow. */
	for (size_t i = 0; highest == nonfinite && i < count; i += 2)
		if (exps[i] == nonfinite)
			memcpy(&lanes[i], payload + i * sizeof(*lanes), sizeof(weir_word));
	return highest == nonfinite;
}

static VECTORIZED(void, get_floats, (chunk, exps, payload), const struct chunk *chunk,
		  const uint8_t *restrict exps, const void *payload)
{
	const unsigned int divisor = chunk_divisor(chunk);
	/* Element precision's bits are those of a division, which is far slower than a product. */
	const bool divides = chunk->precision != WEIR_PRECISION_LEVEL && !powerof2(divisor);
	const uint64_t factor = bits_of_double(divides ? 1 : 1.0 / divisor);
	const struct grid grid = grid_of(chunk);
	const int16_t origin = shift_origin(chunk);
	const size_t count = chunk->count;
	int32_t lanes[CHUNK_FLOATS] __attribute__((aligned(WEIR_LINE)));
	const bool any_nonfinite = unpack(chunk, exps, payload, lanes);
	double sums[CHUNK_FLOATS];
	float *out = chunk->out;

	if (!count)
		return;
	chunk_prefetch(chunk, chunk->out);
	/* NOLINTBEGIN(clang-analyzer-core.UndefinedBinaryOperatorResult): filled as pairs */
	if (chunk->type == WEIR_F32 && !divides) {
		for (size_t i = 0; i < count; i++)
			out[i] = (float)(lanes[i] *
					 double_of(factor - shift_bits(grid, origin, exps[i])));
	} else {
		for (size_t i = 0; i < count; i++)
			sums[i] = lanes[i] * double_of(factor - shift_bits(grid, origin, exps[i]));
		/* Short lanes are divided with a float's digits, which are far more than they have.
		 */
		for (size_t i = 0; chunk->short_lanes && !powerof2(divisor) && i < count; i++)
			sums[i] = (float)(lanes[i] * double_of(factor)) *
				  double_of(bits_of_double(1) - shift_bits(grid, origin, exps[i]));
		for (size_t i = 0; divides && i < count; i++)
			sums[i] /= divisor;
		narrow(chunk, sums);
	}
	/* NOLINTEND(clang-analyzer-core.UndefinedBinaryOperatorResult) */
	keep_average_finite(chunk);
	for (size_t i = 0; any_nonfinite && i < count; i++)
		if (chunk->short_lanes && exps[i] >= grid.nonfinite)
			put_nonfinite(chunk, i, lanes[i], exps[i] > grid.nonfinite);
		else if (exps[i] == grid.nonfinite)
			put_counted(chunk, i, lanes[i]);
}

/* As codec_shift(), for values below 2^(exp - 1022) in 64 bits. */
static inline int double_shift(uint16_t exp, unsigned int ranks)
{
	return 1085 - (32 - __builtin_clz(ranks)) - (exp ? exp : 1);
}

/* Multiplies by 2^shift in two steps, since no double can hold the largest such powers. */
static inline double scale(double value, int shift)
{
	return value * codec_pow2(shift / 2) * codec_pow2(shift - shift / 2);
}

/* Doubles from 2^52 up have no fraction. A mask is used since a choice would not be vectorized. */
static inline int64_t round_to_even(double value)
{
	const uint64_t has_fraction =
		-(uint64_t)((bits_of_double(value) & INT64_MAX) < bits_of_double(0x1p52));
	const double rounder =
		double_of(bits_of_double(__builtin_copysign(0x1p52, value)) & has_fraction);

	return (int64_t)(value + rounder - rounder);
}

static VECTORIZED(void, scan_doubles, (chunk, exps), const struct chunk *chunk, uint16_t *exps)
{
	const double *values = chunk->in;

	chunk_prefetch(chunk, chunk->in);
	for (size_t i = 0; i < chunk->count; i++)
		exps[i] = bits_of_double(values[i]) >> F64_EXP_SHIFT & F64_NONFINITE;
}

static VECTORIZED(void, put_doubles, (chunk, exps, lanes), const struct chunk *chunk,
		  const uint16_t *restrict exps, int64_t *restrict lanes)
{
	const unsigned int ranks = chunk->ranks;
	const size_t count = chunk->count;
	const double *values = chunk->in;
	uint16_t highest = 0;

	for (size_t i = 0; i < count; i++) {
		uint64_t bits = bits_of_double(values[i]) & -(uint64_t)(exps[i] != F64_NONFINITE);

		lanes[i] = round_to_even(scale(double_of(bits), double_shift(exps[i], ranks)));
		highest = MAX(highest, exps[i]);
	}
	for (size_t i = 0; highest >= F64_NONFINITE && i < count; i++)
		if (exps[i] == F64_NONFINITE)
			lanes[i] = count_signs(values[i]);
}

/* The remainder keeps an average of equal values exact, though their sum has more than 53 bits. */
static inline double divide(int64_t sum, int64_t divisor)
{
	int64_t whole;

	if (divisor <= 1)
		return (double)sum;
	whole = sum / divisor;
	return (double)whole + (double)(sum % divisor) / (double)divisor;
}

static VECTORIZED(void, get_doubles, (chunk, exps, lanes), const struct chunk *chunk,
		  const uint16_t *exps, const int64_t *lanes)
{
	double *out = chunk->out;
	uint16_t highest = 0;

	chunk_prefetch(chunk, chunk->out);
	for (size_t i = 0; i < chunk->count; i++) {
		out[i] = scale(divide(lanes[i], chunk_divisor(chunk)),
			       -double_shift(exps[i], chunk->ranks));
		highest = MAX(highest, exps[i]);
	}
	keep_average_finite(chunk);
	for (size_t i = 0; highest >= F64_NONFINITE && i < chunk->count; i++)
		if (exps[i] == F64_NONFINITE)
			put_counted(chunk, i, lanes[i]);
}

void element_scan(const struct chunk *chunk, void *exps)
{
	if (chunk->type == WEIR_F64) {
		scan_doubles(chunk, exps);
		return;
	}
	if (DONE_IN_AVX512(element_scan, chunk, exps))
		return;
	for (size_t first = 0; first < chunk->count; first += CHUNK_FLOATS) {
		struct chunk part = chunk_part(*chunk, first, CHUNK_FLOATS);

		scan_floats(&part, exps + first);
	}
}

void element_put(const struct chunk *chunk, const void *exps, void *payload)
{
	if (chunk->type == WEIR_F64)
		put_doubles(chunk, exps, payload);
	else if (!DONE_IN_AVX512(element_put, chunk, exps, payload))
		put_floats(chunk, exps, payload);
}

void element_get(const struct chunk *chunk, const void *exps, const void *payload)
{
	if (chunk->type == WEIR_F64)
		get_doubles(chunk, exps, payload);
	else if (DONE_IN_AVX512(element_get, chunk, exps, payload))
		keep_average_finite(chunk);
	else
		get_floats(chunk, exps, payload);
}

/* The most values in a small call, which it has if they are 16 bits wide. */
#define SMALL_VALUES (WEIR_MIN_PAYLOAD / 2)

union exps {
	uint8_t floats[SMALL_VALUES];
	uint16_t doubles[SMALL_VALUES / 2];
};

void element_sum_locally(const struct chunk *chunk, size_t stride)
{
	const bool doubles = chunk->type == WEIR_F64;
	union exps largest = { 0 }, exps = { 0 };
	const size_t words = element_wire_bytes(chunk) / sizeof(weir_word);
	weir_word sums[SMALL_VALUES / 2] = { 0 }, lanes[SMALL_VALUES / 2] = { 0 };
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
		element_put(&one, &largest, lanes);
		for (size_t i = 0; i < words; i++)
			sums[i] += lanes[i];
	}
	element_get(chunk, &largest, sums);
}
