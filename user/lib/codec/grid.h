/* SPDX-License-Identifier: MIT */
/* What element.c shares with its faster twin for AVX-512: the scales that agreed bytes stand for.
 */
#pragma once

#include "common/util.h"
#include "lib/codec/chunk.h"
#include "lib/codec/fixed_point.h"

#define F32_NONFINITE 0xff

/*
 * A widened lane is unsigned, so a value has a bias. Those of level 0 have none, so that a packet
 * of them is all zeros and need not be sent.
 */
#define SHORT_BIAS 0x8000

/*
 * The most terms of a sum in widened lanes; more take floating ones. A value that only one rank has
 * must come back exactly, as from a ring. So each doubling makes the levels of widened lanes finer,
 * and then they are too many to compress.
 */
static inline unsigned int most_widened_terms(enum weir_type type)
{
	return type == WEIR_BF16 ? 32 : 8;
}

static inline bool has_floating_lanes(const struct chunk *chunk)
{
	return chunk->short_lanes && chunk->ranks > most_widened_terms(chunk->type);
}

/*
 * An agreed byte k stands for float32's biased exponents up to step * k + offset. In level
 * precision those of subnormals go on down to -22, and only zero has level 0.
 */
struct grid {
	int16_t step, offset;
	uint8_t nonfinite; /* the byte for the exponent 255 */
};

/* The type's least value is in level 1, and a level ends at 254, so that 255 has one to itself. */
static inline struct grid grid_from(int least_exponent, int step)
{
	const int top = howmany(F32_NONFINITE - least_exponent, step);

	return (struct grid){ (int16_t)step, (int16_t)(F32_NONFINITE - 1 - step * top), top + 1 };
}

/* Each step is the widest that keeps its type's error bound. */
static inline __attribute__((always_inline)) struct grid grid_of(const struct chunk *chunk)
{
	/* Beyond four terms the box drops more bits of a widened lane, so levels must be finer. */
	const int finer = chunk->short_lanes && chunk->ranks > 4 && !has_floating_lanes(chunk) ?
				  30 - __builtin_clz(chunk->ranks - 1) :
				  0;

	if (chunk->precision != WEIR_PRECISION_LEVEL)
		return (struct grid){ 1, 0, F32_NONFINITE };
	if (chunk->type == WEIR_F32)
		return grid_from(-22, 7);
	return chunk->type == WEIR_BF16 ? grid_from(-6, 6 - finer) : grid_from(103, 3 - finer);
}

/* The shift, as codec_shift() gives it, for the exponent 0. */
static inline int16_t shift_origin(const struct chunk *chunk)
{
	const unsigned int ranks = chunk->ranks;
	/*
	 * While a lane holds every bit of the largest values, none rounds up to a power of two, and
	 * so 2^h of them fit h bits of headroom. Element precision's bits are fixed without this.
	 */
	const bool gains_bit = chunk->precision == WEIR_PRECISION_LEVEL && ranks > 1 &&
			       ranks <= 128 && powerof2(ranks);

	/* Short lanes take values below 2^15, or 2^14 where a rounded sum could reach 2^31. */
	if (chunk->short_lanes)
		return (int16_t)(141 - (ranks > 1 << 15));
	return (int16_t)(codec_shift(1, ranks) + 1 + gains_bit);
}

/* As weir_narrowing(), whose form suits only BPF. */
static inline int narrowing_of(unsigned int terms)
{
	return terms > 1 ? 32 - __builtin_clz(terms - 1) : 0;
}

/*
 * These convert a usual chunk in one pass, with the bits of element.c's loops. They return false
 * for any other, such as one with a NaN, and all that they have written must then be written anew.
 */
#ifdef __x86_64__
bool element_scan_avx512(const struct chunk *chunk, uint8_t *exps);
bool element_put_avx512(const struct chunk *chunk, const uint8_t *exps, void *payload);
bool element_get_avx512(const struct chunk *chunk, const uint8_t *exps, const void *payload);
#define DONE_IN_AVX512(function, ...) \
	(vector_unit == VECTOR_AVX512 && function##_avx512(__VA_ARGS__))
#else
#define DONE_IN_AVX512(function, ...) false
#endif
