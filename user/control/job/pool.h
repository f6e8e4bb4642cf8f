/* SPDX-License-Identifier: MIT */
/* The pool of slots, which is handed out in pages. A job holds pages only during a run. */
#pragma once

#include "control/state/records.h"

/* Runs that can change their window leave these for newcomers. */
#define POOL_RESERVE_PAGES (WEIR_MAX_PAGES / 8)
/* Subsets, and so flows, leave the rest to jobs. */
#define POOL_SUBSET_PAGES (WEIR_MAX_PAGES / 4 * 3)
#define POOL_ANY_TENANT	  0

static inline __u32 pool_pages_for(__u32 slots)
{
	return howmany(slots, WEIR_PAGE_SLOTS);
}

/* Whether the run's window can change. */
bool pool_is_elastic(const struct weir_job *job);

/* How many pages some runs use. */
struct pool_use {
	__u32 held;
	__u32 firm; /* of those, the ones that cannot be taken back */
};

/* jobs is every entry. tenant is a tenant's index plus 1, or POOL_ANY_TENANT. */
struct pool_use pool_use(const struct weir_job *jobs, __u32 tenant);

/*
 * Gives the run its first page. Fails with -EDQUOT if its tenant has no room, -ENOSPC if the pool
 * has none, or -EAGAIN if other runs have yet to give some back. The caller saves the run.
 */
int pool_reserve(struct run *run);
/*
 * Says how many slots the run's flows could have together: what its job allows, of what is not
 * promised to other runs. Returns 0 if the box may have no entries left for more flows.
 */
int pool_slots_for_flows(const struct run *run);
/* Gives it as many of the wanted slots as its tenant and the pool can spare. It saves nothing. */
int pool_take(struct run *run, __u32 wanted);
