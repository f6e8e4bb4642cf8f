/* SPDX-License-Identifier: MIT */
/*
 * Levels, and how ranks agree them in about two bits for each element.
 *
 * A float's level is its exponent, rounded up to a fixed grid (see element.c). Level precision
 * scales an element by the highest level that it has on any rank. Neighbours mostly have nearly the
 * same level, so three rounds of maxima find it in few bytes:
 *
 *   ranges   for each group of neighbours, its highest level and its lowest that is not 0
 *   codes    for each element, which of its group's four highest levels it has. Code 0 also stands
 *            for all lower ones
 *   repairs  a whole level for each element with code 0, in the groups that have such lower ones
 *
 * This only compresses: the agreed levels are the same as a plain round of maxima would give.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* No level reaches this. */
#define LEVEL_LIMIT 128

#define LEVEL_GROUP    128
#define CODES_PER_BYTE 4

/* Both are 0 for a group of zeros, and both combine by their maximum. */
struct level_range {
	uint8_t highest;
	uint8_t lowest_negated;
};

/* These work on whole groups. levels has a byte for each element: at first, this rank's level. */
void levels_put_ranges(const uint8_t *levels, size_t groups, struct level_range *ranges);
void levels_put_codes(const uint8_t *levels, const struct level_range *ranges, size_t groups,
		      uint8_t *codes);
/* Replaces this rank's levels by the agreed ones, but for those that need a repair. */
void levels_get_codes(uint8_t *levels, const struct level_range *ranges, size_t groups,
		      const uint8_t *codes);
/* Lists those that do, which are the same on all ranks, and returns how many they are. */
size_t levels_find_repairs(const uint8_t *levels, const struct level_range *ranges, size_t groups,
			   uint32_t *places);

void levels_put_repairs(const uint8_t *levels, const uint32_t *places, size_t count,
			uint8_t *repairs);
void levels_get_repairs(uint8_t *levels, const uint32_t *places, size_t count,
			const uint8_t *repairs);

/* Raises each of this rank's levels to that of a further partition that it adds. */
void levels_raise(uint8_t *levels, const uint8_t *more, size_t count);
