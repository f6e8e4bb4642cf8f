/* SPDX-License-Identifier: MIT */
/*
 * Sums in element and level precision: each float becomes fixed point under its own exponent, the
 * largest that the element has on any rank, or under its own level (see levels.h). The ranks agree
 * those first. If one shows that an element is NaN or infinite somewhere, that element's lane
 * counts infinities instead.
 */
#pragma once

#include "common/util.h"
#include "lib/codec/grid.h"

/* A value's lane is this many times as wide as its exponent. */
#define ELEMENT_RATIO 4

static inline size_t element_lane_bytes(enum weir_type type)
{
	return type == WEIR_F64 ? sizeof(int64_t) : sizeof(int32_t);
}

static inline enum weir_lanes element_lanes(const struct chunk *chunk)
{
	if (!chunk->short_lanes)
		return WEIR_LANES_ADD64;
	return has_floating_lanes(chunk) ? WEIR_LANES_FLOATING : WEIR_LANES_WIDEN16;
}

/* Other lanes than short ones are padded to a whole word. */
static inline size_t element_wire_bytes(const struct chunk *chunk)
{
	if (chunk->short_lanes)
		return chunk->count * sizeof(uint16_t);
	return roundup(chunk->count * element_lane_bytes(chunk->type), sizeof(weir_word));
}

static inline size_t element_exponent_bytes(enum weir_type type, size_t values)
{
	return values * (element_lane_bytes(type) / ELEMENT_RATIO);
}

static inline enum weir_lanes element_exponent_lanes(enum weir_type type)
{
	return type == WEIR_F64 ? WEIR_LANES_MAX16 : WEIR_LANES_MAX8;
}

/* In level precision, exps are levels. */
void element_scan(const struct chunk *chunk, void *exps);
/* For these, a chunk's lanes must fit a payload. */
void element_put(const struct chunk *chunk, const void *exps, void *payload);
void element_get(const struct chunk *chunk, const void *exps, const void *payload);

/*
 * Adds the gathered values of a small call, with the same bits as a box would give. The chunk's
 * input is rank 0's values, and each further rank's are stride bytes on.
 */
void element_sum_locally(const struct chunk *chunk, size_t stride);
