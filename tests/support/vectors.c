// SPDX-License-Identifier: MIT
#include "support/vectors.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define BLOCK	    32
#define SMALL_BYTES 1024

uint64_t vectors_mix(uint64_t value)
{
	value = (value ^ value >> 31) * 0xd6e8feb86659fd93ULL + 1;
	value = (value ^ value >> 29) * 0xa0761d6478bd642fULL;
	return value ^ value >> 32;
}

static uint32_t bits_at(const struct vectors *vectors, unsigned int rank, size_t index)
{
	static const uint32_t nonfinite[] = { 0x7f800000, 0xff800000, 0x7fc00001, 0xff800123 };
	uint64_t random = vectors_mix(vectors->seed * 0x10001 + index * 64 + rank);
	int exponent = 120, below = (int)(random >> 32 & 7);

	if (vectors->type == WEIR_I32)
		return random;
	if (vectors->pattern != PATTERN_GRADIENT)
		exponent = (int)(vectors_mix(~vectors->seed + index / BLOCK) % 262);
	/* Some stretches have none, so that slots switch between the two paths. */
	if (vectors->pattern == PATTERN_NONFINITE && index / 1000 % 3 != 1 &&
	    (random >> 40) % (4ULL * vectors->size) == 0)
		return nonfinite[random >> 62];
	exponent = exponent - below < 0 ? 0 : exponent - below > 254 ? 254 : exponent - below;
	return (random & 0x807fffff) | (uint32_t)exponent << 23;
}

static double as_real(uint32_t bits)
{
	float value;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

void vectors_fill(const struct vectors *vectors, unsigned int rank, uint32_t *values)
{
	for (size_t i = 0; i < vectors->count; i++)
		values[i] = bits_at(vectors, rank, i);
}

static bool check_integer(const struct vectors *vectors, size_t index, uint32_t result)
{
	uint32_t sum = 0;

	for (unsigned int rank = 0; rank < vectors->size; rank++)
		sum += bits_at(vectors, rank, index);
	if (vectors->op == WEIR_AVG && vectors->size > 1)
		return (int32_t)result == (int32_t)sum / (int32_t)vectors->size;
	return result == sum;
}

static double largest_finite(const struct vectors *vectors, size_t first, size_t count)
{
	double largest = 0;

	for (size_t i = first; i < first + count && i < vectors->count; i++) {
		for (unsigned int rank = 0; rank < vectors->size; rank++) {
			double value = fabs(as_real(bits_at(vectors, rank, i)));

			if (isfinite(value) && value > largest)
				largest = value;
		}
	}
	return largest;
}

/* Double is exact enough: its own error is 2^24 times below the bound. */
static bool check_float(const struct vectors *vectors, size_t index, double largest, double result)
{
	double n = vectors->size, divisor = vectors->op == WEIR_AVG ? n : 1, exact = 0, bound;

	for (unsigned int rank = 0; rank < vectors->size; rank++)
		exact += as_real(bits_at(vectors, rank, index));
	exact /= divisor;
	if (!isfinite(exact))
		return isnan(exact) ? isnan(result) : result == exact;
	bound = n * n * 0x1p-29 * largest / divisor + 0x1p-23 * fabs(exact) + 0x1p-149;
	if (isinf(result))
		return (result > 0) == (exact > 0) && fabs(exact) + bound > FLT_MAX;
	return fabs(result - exact) <= bound;
}

bool vectors_check(const struct vectors *vectors, const uint32_t *result)
{
	size_t block = vectors->count * vectors->size * sizeof(float) <= SMALL_BYTES ? 1 : BLOCK;
	double largest = 0;

	for (size_t i = 0; i < vectors->count; i++) {
		if (vectors->type == WEIR_F32 && i % block == 0)
			largest = largest_finite(vectors, i, block);
		if (vectors->type == WEIR_I32 ?
			    check_integer(vectors, i, result[i]) :
			    check_float(vectors, i, largest, as_real(result[i])))
			continue;
		fprintf(stderr, "value %zu of %zu is wrong: %#x\n", i, vectors->count, result[i]);
		return false;
	}
	return true;
}

uint64_t vectors_hash(const uint32_t *values, size_t count)
{
	uint64_t hash = 0;

	for (size_t i = 0; i < count; i++)
		hash = vectors_mix(hash + values[i]);
	return hash;
}
