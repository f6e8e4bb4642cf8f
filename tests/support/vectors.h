/* SPDX-License-Identifier: MIT */
/* Inputs that any rank can work out for all ranks, and so check its own result against. */
#ifndef WEIR_TESTS_SUPPORT_VECTORS_H
#define WEIR_TESTS_SUPPORT_VECTORS_H

#include <stdbool.h>
#include <stdint.h>

#include <weir/weir.h>

enum pattern {
	PATTERN_GRADIENT,  /* floats near zero, as in training; any bits for integers */
	PATTERN_WIDE,	   /* each block at its own magnitude, from subnormal to the largest */
	PATTERN_NONFINITE, /* the same, with some NaN and infinities */
	PATTERN_COUNT
};

struct vectors {
	uint64_t seed;
	enum pattern pattern;
	enum weir_type type;
	enum weir_op op;
	size_t count;
	unsigned int size;
};

uint64_t vectors_mix(uint64_t value);
void vectors_fill(const struct vectors *vectors, unsigned int rank, uint32_t *values);
/* Prints the first value that is wrong or outside the error bound, and returns false. */
bool vectors_check(const struct vectors *vectors, const uint32_t *result);
uint64_t vectors_hash(const uint32_t *values, size_t count);

#endif
