/* SPDX-License-Identifier: MIT */
/* What the conversions share: the layout of floats, and the scale that an exponent gives. */
#pragma once

#include <string.h>

#include "lib/codec/codec.h"
#include "lib/codec/vectorized.h"

#define F32_BIAS      127
#define F32_EXP_SHIFT 23
#define F32_EXP_ONE   0x00800000
#define F32_EXP_MASK  0x7f800000

#define F64_BIAS      1023
#define F64_EXP_SHIFT 52

/*
 * A block's values are encoded as multiples of 2^-shift. They are below 2^(exp - 126), so this
 * takes them below 2^(31 - headroom), and fewer than 2^headroom of those add up inside an int32.
 */
static inline int codec_shift(uint8_t exp, unsigned int ranks)
{
	int headroom = 32 - __builtin_clz(ranks);

	/* Subnormals have the spacing of exponent 1. */
	return 157 - headroom - (exp ? exp : 1);
}

#define REINTERPRET(from, to, value) \
	(((union {                   \
		 from in;            \
		 to out;             \
	 }){ (value) })              \
		 .out)

static inline uint32_t bits_of_float(float value)
{
	return REINTERPRET(float, uint32_t, value);
}

static inline uint64_t bits_of_double(double value)
{
	return REINTERPRET(double, uint64_t, value);
}

static inline float float_of(uint32_t bits)
{
	return REINTERPRET(uint32_t, float, bits);
}

static inline double double_of(uint64_t bits)
{
	return REINTERPRET(uint64_t, double, bits);
}

/* 2^n from its bits, since ldexp() would bring in libm. */
static inline double codec_pow2(int n)
{
	return double_of((uint64_t)(n + F64_BIAS) << F64_EXP_SHIFT);
}

static inline float codec_pow2f(int n)
{
	return float_of((uint32_t)(n + F32_BIAS) << F32_EXP_SHIFT);
}

/*
 * 2^shift reaches 2^155, which no float holds, so vector code multiplies twice. Both products are
 * exact unless they underflow, and such a value rounds to the integer 0 either way.
 */
struct codec_scale {
	float first, second;
};

static inline struct codec_scale codec_split(int shift)
{
	return (struct codec_scale){ codec_pow2f(shift / 2), codec_pow2f(shift - shift / 2) };
}

static inline struct codec_scale codec_scale(uint8_t exp, unsigned int ranks)
{
	return codec_split(codec_shift(exp, ranks));
}

/* What one unit of a sum is worth. The same bits as 2^-shift / divisor, without a division. */
static inline double codec_unit(uint8_t exp, unsigned int ranks, double reciprocal)
{
	return codec_pow2(-codec_shift(exp, ranks)) * reciprocal;
}
