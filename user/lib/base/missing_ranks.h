/* SPDX-License-Identifier: MIT */
/* Which ranks a call is waiting for in vain, and the sentence that says so. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "wire.h"

/* Where seats are ranks, a mask names them all. Elsewhere the box names one. */
struct suspects {
	uint64_t ranks;
	struct weir_culprit one;
};

struct missing_ranks {
	struct suspects by_cause[WEIR_CAUSES];
};

static inline bool suspects_any(struct suspects suspects)
{
	return suspects.ranks || suspects.one.count;
}

static inline void suspects_add(struct suspects *suspects, struct suspects more)
{
	suspects->ranks |= more.ranks;
	suspects->one = suspects->one.count ? suspects->one : more.one;
}

/* Adds those that a status to that seat says have gone, and replaces those that are missing. */
void missing_ranks_read_status(struct missing_ranks *blame, const struct weir_hdr *packet,
			       size_t length, unsigned int seat);
/* Whether some rank has aborted, died or left. */
bool missing_ranks_is_final(const struct missing_ranks *blame);
/* Fails with the gravest of those causes. */
int missing_ranks_explain(const struct missing_ranks *blame);
int missing_ranks_timeout(struct suspects missing, uint64_t timeout_ns);
