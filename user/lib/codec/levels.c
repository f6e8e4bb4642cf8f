// SPDX-License-Identifier: MIT
#include "lib/codec/levels.h"

#include <stdbool.h>

#include "common/util.h"
#include "lib/codec/fixed_point.h"

#define CODE_BITS 2
#define CODE_MOST 3
/* Byte i of a group's codes has those of its elements i, i + QUARTER and so on, to suit vectors. */
#define QUARTER (LEVEL_GROUP / CODES_PER_BYTE)
/* Set beside this rank's own level while the element waits for its repair. */
#define UNAGREED LEVEL_LIMIT

/* The level that code 0 stands for. */
static inline uint8_t base_of(struct level_range range)
{
	return MAX(range.highest, CODE_MOST) - CODE_MOST;
}

static inline bool needs_repairs(struct level_range range)
{
	return (uint8_t)-range.lowest_negated < base_of(range);
}

VECTORIZED(void, levels_put_ranges, (levels, groups, ranges), const uint8_t *restrict levels,
	   size_t groups, struct level_range *restrict ranges)
{
	for (size_t group = 0; group < groups; group++, levels += LEVEL_GROUP) {
		uint8_t highest = 0, lowest_negated = 0;

		for (int i = 0; i < LEVEL_GROUP; i++) {
			uint8_t negated = -levels[i];

			highest = MAX(highest, levels[i]);
			lowest_negated = MAX(lowest_negated, negated);
		}
		ranges[group] = (struct level_range){ highest, lowest_negated };
	}
}

static inline uint8_t code_of(uint8_t level, uint8_t base)
{
	return (level > base ? level : base) - base;
}

VECTORIZED(void, levels_put_codes, (levels, ranges, groups, codes), const uint8_t *restrict levels,
	   const struct level_range *ranges, size_t groups, uint8_t *restrict codes)
{
	for (size_t group = 0; group < groups; group++, levels += LEVEL_GROUP, codes += QUARTER) {
		const uint8_t base = base_of(ranges[group]);

		for (int i = 0; i < QUARTER; i++) {
			uint8_t byte = 0;

			for (int part = CODES_PER_BYTE - 1; part >= 0; part--)
				byte = byte << CODE_BITS |
				       code_of(levels[part * QUARTER + i], base);
			codes[i] = byte;
		}
	}
}

VECTORIZED(void, levels_get_codes, (levels, ranges, groups, codes), uint8_t *restrict levels,
	   const struct level_range *ranges, size_t groups, const uint8_t *restrict codes)
{
	for (size_t group = 0; group < groups; group++, levels += LEVEL_GROUP, codes += QUARTER) {
		const uint8_t base = base_of(ranges[group]);
		const uint8_t least_sure = needs_repairs(ranges[group]);

		for (int i = 0; i < QUARTER; i++) {
			uint8_t byte = codes[i];

			for (int part = 0; part < CODES_PER_BYTE; part++, byte >>= CODE_BITS) {
				uint8_t *level = &levels[part * QUARTER + i];
				uint8_t code = byte & CODE_MOST, own = *level | UNAGREED;

				*level = code >= least_sure ? (uint8_t)(base + code) : own;
			}
		}
	}
}

size_t levels_find_repairs(const uint8_t *levels, const struct level_range *ranges, size_t groups,
			   uint32_t *places)
{
	const uint64_t marks = UNAGREED * 0x0101010101010101ULL;
	size_t count = 0;
	uint64_t word;

	for (size_t group = 0; group < groups; group++) {
		if (!needs_repairs(ranges[group]))
			continue;
		for (size_t i = group * LEVEL_GROUP; i < (group + 1) * LEVEL_GROUP;
		     i += sizeof(word)) {
			memcpy(&word, levels + i, sizeof(word));
			for (word &= marks; word; word &= word - 1)
				places[count++] = i + __builtin_ctzll(word) / 8;
		}
	}
	return count;
}

void levels_put_repairs(const uint8_t *levels, const uint32_t *places, size_t count,
			uint8_t *repairs)
{
	for (size_t i = 0; i < count; i++)
		repairs[i] = levels[places[i]] & ~UNAGREED;
}

void levels_get_repairs(uint8_t *levels, const uint32_t *places, size_t count,
			const uint8_t *repairs)
{
	for (size_t i = 0; i < count; i++)
		levels[places[i]] = repairs[i];
}

VECTORIZED(void, levels_raise, (levels, more, count), uint8_t *restrict levels,
	   const uint8_t *restrict more, size_t count)
{
	for (size_t i = 0; i < count; i++)
		levels[i] = MAX(levels[i], more[i]);
}
