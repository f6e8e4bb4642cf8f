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

/*
 * What an agreed byte k stands for: float32's biased exponents up to step * k + offset. In level
 * precision those of subnormals go on down to -22, and only zero has level 0.
 */
struct grid {
	int16_t step, offset;
	uint8_t nonfinite; /* the byte for the exponent 255 */
};

/*
 * Each step is the widest that keeps its type's error bound. Each offset puts the type's least
 * value in level 1, and ends a level at 254, so that NaN and infinity have one to themselves.
 */
static inline __attribute__((always_inline)) struct grid grid_of(const struct chunk *chunk)
{
	const bool is_bf16 = chunk->type == WEIR_BF16;
	int step = is_bf16 ? 6 : 3, top;

	if (chunk->precision != WEIR_PRECISION_LEVEL)
		return (struct grid){ 1, 0, F32_NONFINITE };
	if (chunk->type == WEIR_F32)
		return (struct grid){ 7, -26, 41 };
	/* Beyond four terms the box drops more bits of a short lane, so its levels must be finer.
	 */
	if (chunk->short_lanes && chunk->ranks > 4)
		step -= 30 - __builtin_clz(chunk->ranks - 1);
	top = howmany(F32_NONFINITE - (is_bf16 ? -6 : 103), step);
	return (struct grid){ (int16_t)step, (int16_t)(F32_NONFINITE - 1 - step * top), top + 1 };
}

static inline int16_t true_exponent(float value)
{
	const int32_t size = (int32_t)(bits_of_float(value) & INT32_MAX);
	/* A subnormal's bits are its size in units of 2^-149. For a normal this is above 0. */
	const int32_t below_normal = (int32_t)(bits_of_float((float)size) >> F32_EXP_SHIFT) - 149;

	return (int16_t)((size >> F32_EXP_SHIFT) + MIN(below_normal, 0));
}

static VECTORIZED void scan_floats(const struct chunk *chunk, uint8_t *restrict exps)
{
	const struct grid grid = grid_of(chunk);
	/* Vectors cannot divide. For such small numbers, a product's high half is exact. */
	const uint16_t reciprocal = howmany(1 << 16, grid.step);
	const size_t count = chunk->count;
	float room[CHUNK_FLOATS];
	const float *values = widen(chunk, room);

	if (chunk->precision != WEIR_PRECISION_LEVEL) {
		for (size_t i = 0; i < count; i++)
			exps[i] = bits_of_float(values[i]) >> F32_EXP_SHIFT;
		return;
	}
	for (size_t i = 0; i < count; i++) {
		int16_t above = (int16_t)(true_exponent(values[i]) - grid.offset + grid.step - 1);

		exps[i] = (uint32_t)(uint16_t)MAX(above, 0) * reciprocal >> 16;
	}
}

/* The shift, as codec_shift() gives it, for the exponent 0. */
static int16_t shift_origin(const struct chunk *chunk)
{
	const unsigned int ranks = chunk->ranks;
	/*
	 * While a lane holds every bit of the largest values, none rounds up to a power of two, and
	 * so 2^h of them fit h bits of headroom. Element precision's bits are fixed without this.
	 */
	const bool gains_bit = chunk->precision == WEIR_PRECISION_LEVEL && ranks > 1 &&
			       ranks <= 128 && powerof2(ranks);

	/* Short lanes need no headroom, and take values below 2^15. */
	return (int16_t)(chunk->short_lanes ? 141 : codec_shift(1, ranks) + 1 + gains_bit);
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

/*
 * A short lane is unsigned, so a value has a bias. Those of level 0 have none, so that a packet of
 * them is all zeros and need not be sent. Counts of infinities are placed above the bits that the
 * box drops. They too have a bias, since the box would not count a packet of zeros as a term.
 */
#define SHORT_BIAS     0x8000
#define SHORT_POSITIVE 64
#define SHORT_NEGATIVE (256 * SHORT_POSITIVE)

static VECTORIZED void pack_shorts(const struct chunk *chunk, const uint8_t *restrict exps,
				   const int32_t *restrict lanes, uint16_t *restrict shorts)
{
	const uint8_t nonfinite = grid_of(chunk).nonfinite;

	for (size_t i = 0, count = chunk->count; i < count; i++) {
		uint16_t low = lanes[i], high = lanes[i] >> NEGATIVE_SHIFT;
		uint16_t value = exps[i] ? low + SHORT_BIAS : 0;
		uint16_t signs = (1 + low) * SHORT_POSITIVE + high * SHORT_NEGATIVE;

		shorts[i] = exps[i] == nonfinite ? signs : value;
	}
}

/* The box has divided each sum by a power of two. */
static VECTORIZED void unpack_shorts(const struct chunk *chunk, const uint8_t *restrict exps,
				     const uint16_t *restrict shorts, int32_t *restrict lanes)
{
	const int32_t terms = (int32_t)chunk_terms(chunk);
	const uint32_t shift = weir_narrowing(terms);
	const uint8_t nonfinite = grid_of(chunk).nonfinite;

	for (size_t i = 0, count = chunk->count; i < count; i++) {
		uint32_t sum = (uint32_t)shorts[i] << shift;
		uint32_t value = exps[i] ? sum - terms * SHORT_BIAS : 0;
		uint32_t signs = (sum % SHORT_NEGATIVE / SHORT_POSITIVE - terms) |
				 sum / SHORT_NEGATIVE << NEGATIVE_SHIFT;

		lanes[i] = (int32_t)(exps[i] == nonfinite ? signs : value);
	}
}

static VECTORIZED void pack_pairs(size_t count, void *lanes)
{
	weir_word *pairs = lanes;

	if (count % 2)
		((int32_t *)lanes)[count] = 0;
	for (size_t i = 0; i < howmany(count, 2); i++)
		pairs[i] -= borrow_of(pairs[i]);
}

static VECTORIZED void unpack_pairs(size_t count, const weir_word *restrict pairs,
				    weir_word *restrict lanes)
{
	for (size_t i = 0; i < howmany(count, 2); i++)
		lanes[i] = pairs[i] + borrow_of(pairs[i]);
}

static VECTORIZED void put_floats(const struct chunk *chunk, const uint8_t *restrict exps,
				  void *restrict payload)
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

	for (size_t i = 0; i < count; i++) {
		double scale = double_of(bits_of_double(1) + shift_bits(grid, origin, exps[i]));

		lanes[i] = (int32_t)bits_of_double(values[i] * scale + rounder);
		highest = MAX(highest, exps[i]);
	}
	for (size_t i = 0; highest == grid.nonfinite && i < count; i++)
		if (exps[i] == grid.nonfinite)
			lanes[i] = count_signs(values[i]);
	if (chunk->short_lanes)
		pack_shorts(chunk, exps, lanes, payload);
	else
		pack_pairs(count, lanes);
}

/* Fills lanes from a result, and says whether any element is NaN or infinite on some rank. */
static VECTORIZED bool unpack(const struct chunk *chunk, const uint8_t *exps, const void *payload,
			      int32_t *lanes)
{
	const uint8_t nonfinite = grid_of(chunk).nonfinite;
	const size_t count = chunk->count;
	uint8_t highest = 0;

	for (size_t i = 0; i < count; i++)
		highest = MAX(highest, exps[i]);
	if (chunk->short_lanes) {
		unpack_shorts(chunk, exps, payload, lanes);
		return highest == nonfinite;
	}
	unpack_pairs(count, payload, (weir_word *)lanes);
	/* Counts of infinities are unsigned, so their top bit is no sign of a borrow. */
	for (size_t i = 0; highest == nonfinite && i < count; i += 2)
		if (exps[i] == nonfinite)
			memcpy(&lanes[i], payload + i * sizeof(*lanes), sizeof(weir_word));
	return highest == nonfinite;
}

static VECTORIZED void get_floats(const struct chunk *chunk, const uint8_t *restrict exps,
				  const void *payload)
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
	/* NOLINTBEGIN(clang-analyzer-core.UndefinedBinaryOperatorResult): filled as pairs */
	if (chunk->type == WEIR_F32 && !divides) {
		for (size_t i = 0; i < count; i++)
			out[i] = (float)(lanes[i] *
					 double_of(factor - shift_bits(grid, origin, exps[i])));
	} else {
		for (size_t i = 0; i < count; i++)
			sums[i] = lanes[i] * double_of(factor - shift_bits(grid, origin, exps[i]));
		for (size_t i = 0; divides && i < count; i++)
			sums[i] /= divisor;
		narrow(chunk, sums);
	}
	/* NOLINTEND(clang-analyzer-core.UndefinedBinaryOperatorResult) */
	keep_average_finite(chunk);
	for (size_t i = 0; any_nonfinite && i < count; i++)
		if (exps[i] == grid.nonfinite)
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
	if (chunk->type == WEIR_F64) {
		scan_doubles(chunk, exps);
		return;
	}
	for (size_t first = 0; first < chunk->count; first += CHUNK_FLOATS) {
		struct chunk part = chunk_part(*chunk, first, CHUNK_FLOATS);

		scan_floats(&part, exps + first);
	}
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
