/* SPDX-License-Identifier: MIT */
/*
 * Inputs that any rank can work out for all ranks, and so check its own result against. The
 * reference shares no code with the library.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <weir/weir.h>

#include "wire.h"

#define VECTOR_TYPES (WEIR_F64 + 1)

enum pattern {
	PATTERN_GRADIENT,  /* floats near zero, as in training; any bits for integers */
	PATTERN_WIDE,	   /* each block at its own magnitude, from subnormal to the largest */
	PATTERN_NONFINITE, /* the same, with some NaN and infinities */
	PATTERN_SCATTERED, /* neighbouring elements at different magnitudes */
	PATTERN_COUNT
};

struct vectors {
	uint64_t seed;
	enum pattern pattern;
	enum weir_type type;
	enum weir_op op;
	size_t count;
	unsigned int size;
	enum weir_collective collective;
	unsigned int root;
	enum weir_precision precision;
	uint64_t sparsity; /* if not 0, one block in so many has values, on some of the ranks */
	uint64_t absent;   /* ranks whose values are to be left out of a sum */
	/* Before the last box, the most hosts, boxes or coded ranks that add a value to others. */
	uint64_t partial_sums;
};

/* A rank's memory for one call: no more than is needed, so that the sanitizer sees any overrun. */
struct buffers {
	void *in, *out;
	size_t out_bytes; /* 0 if the rank gets no result */
	void *owned[2];
};

uint64_t vectors_mix(uint64_t value);
size_t vectors_width(enum weir_type type);
bool vectors_are_floats(enum weir_type type);
/* Whether it is a call that may go ahead with a quorum. */
bool vectors_are_summed(const struct vectors *vectors);
bool vectors_have_levels(const struct vectors *vectors);
/* Whether they are 16-bit floats whose sum is rounded on its way, if it is not a coded one. */
bool vectors_have_short_lanes(const struct vectors *vectors);

/* Any call that is valid, mostly with far fewer than most values in all, and seldom with more. */
struct vectors vectors_draw(uint64_t seed, unsigned int size, size_t most);

struct buffers vectors_prepare(const struct vectors *vectors, unsigned int rank, bool in_place);
void vectors_release(struct buffers *buffers);
/* Prints the first value that is wrong or outside the error bound, and returns false. */
bool vectors_check(const struct vectors *vectors, unsigned int rank, const struct buffers *buffers);
uint64_t vectors_hash(const void *bytes, size_t length);
