/* SPDX-License-Identifier: MIT */
/*
 * Sums in element precision: each float becomes fixed point under its own exponent, the largest
 * that the element has on any rank. A round of maxima agrees those exponents first. If one shows
 * that an element is NaN or infinite somewhere, that element's lane counts infinities instead.
 */
#pragma once

#include "lib/codec/chunk.h"

/* A value's lane is this many times as wide as its exponent. */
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
 * Adds the gathered values of a small call, with the same bits as a box would give. The chunk's
 * input is rank 0's values, and each further rank's are stride bytes on.
 */
void element_sum_locally(const struct chunk *chunk, size_t stride);
