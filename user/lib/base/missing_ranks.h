/* SPDX-License-Identifier: MIT */
/* Keeping track of the ranks that a call waits for in vain, and the error that names them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/ranks.h"
#include "wire.h"

/*
 * The ranks that an error can name. In a flat job each seat is a rank, so the box's mask has them
 * all. With host groups or a tree, the box gives one rank and a count.
 */
struct named_ranks {
	uint64_t ranks;
	struct weir_culprit one;
};

struct missing_ranks {
	struct named_ranks by_cause[WEIR_CAUSES];
};

/* A poll, with room for the box to name ranks in its answer where seats are not ranks. */
struct poll_packet {
	struct weir_hdr hdr;
	struct weir_trail trail;
};

static inline bool named_ranks_any(struct named_ranks named)
{
	return named.ranks || named.one.count;
}

static inline void named_ranks_add(struct named_ranks *named, struct named_ranks more)
{
	named->ranks |= more.ranks;
	named->one = named->one.count ? named->one : more.one;
}

static inline void missing_ranks_add(struct missing_ranks *ranks, unsigned int cause,
				     unsigned int rank)
{
	named_ranks_add(
		&ranks->by_cause[cause],
		(struct named_ranks){ rank < WEIR_MAX_RANKS ? RANK_BIT(rank) : 0, { rank, 1 } });
}

/* Reads a status sent to that seat. Ranks that have gone add up; the missing ones are replaced. */
void missing_ranks_read_status(struct missing_ranks *ranks, const struct weir_hdr *packet,
			       size_t length, unsigned int seat);
/* Whether some rank has aborted, died or left, so that waiting is of no use. */
bool missing_ranks_is_final(const struct missing_ranks *ranks);
/* Fails with the first of those three causes that applies. */
int missing_ranks_explain(const struct missing_ranks *ranks);
int missing_ranks_timeout(struct named_ranks missing, uint64_t timeout_ns);
