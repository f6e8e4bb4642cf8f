/* SPDX-License-Identifier: MIT */
/* Sets of ranks below 64, or of seats, as masks with a bit for each. */
#pragma once

#include <stdint.h>

#include "wire.h"

#define RANK_BIT(rank) (1ULL << (rank))

/* NOLINTBEGIN(bugprone-macro-parentheses): rank is declared here */
#define for_each_rank(rank, mask)                                      \
	for (unsigned int rank = 0; (rank) < WEIR_MAX_RANKS; (rank)++) \
		if (RANK_BIT(rank) & (mask))
/* NOLINTEND(bugprone-macro-parentheses) */

/* The ranks of a job of that size, as far as a mask can hold them. size is not 0. */
static inline uint64_t all_ranks(unsigned int size)
{
	return size < WEIR_MAX_RANKS ? RANK_BIT(size) - 1 : ~0ULL;
}

struct ranks_text {
	char text[WEIR_MAX_RANKS * sizeof("rank 63, ")];
};

/*
 * Writes "rank 2, rank 5", with the word repeated so that a search of logs for one rank finds it.
 */
struct ranks_text ranks_text(uint64_t mask);
/* Names the member that caused a failure, which may stand for many ranks. */
struct ranks_text culprit_text(struct weir_culprit culprit);
