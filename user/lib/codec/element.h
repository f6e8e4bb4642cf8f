/* SPDX-License-Identifier: MIT */
/*
 * Sums in element precision: floats as fixed point, each under its own exponent, which a round of
 * maxima agrees first. Where that says that a value is not finite, its lane counts signs instead.
 */
#pragma once

#include "lib/codec/chunk.h"

/* An exponent takes this fraction of a value's lane. */
#define ELEMENT_RATIO 4

static inline size_t element_lane_bytes(enum weir_type type)
{
	return type == WEIR_F64 ? sizeof(int64_t) : sizeof(int32_t);
}

/* A chunk's lanes must fit a payload. */
void element_scan(const struct chunk *chunk, void *exps);
void element_put(const struct chunk *chunk, const void *exps, void *payload);
void element_get(const struct chunk *chunk, const void *exps, const void *payload);

/*
 * Gives the same bits with no box: the chunk's input is rank 0's values, and each next rank's are
 * stride bytes on.
 */
void element_sum_locally(const struct chunk *chunk, size_t stride);
