/* SPDX-License-Identifier: MIT */
/* Deciding when to split a service's default group anew, and doing so with the fewest moves. */
#ifndef WEIR_PLAN_REGROUP_H
#define WEIR_PLAN_REGROUP_H

#include "plan/grouping.h"
#include "plan/learn.h"

/* What the grouping in force was last judged for. */
struct regrouper {
	double work[WEIR_MAX_TYPES]; /* each type's share of the work */
	double load;
	unsigned int cores;
	uint64_t judged_ns;
	uint64_t dead_until_ns[WEIR_MAX_QUEUES];
};

/*
 * Changes the learned groups in plan, which is arranged, if the workload has shifted and simulation
 * shows a clear gain. Returns 1 if it did; the plan must then be arranged again. Queues that board
 * shows to be dead do not count as cores.
 */
int regroup(struct regrouper *regrouper, const struct learner *learner, enum weir_policy policy,
	    const struct weir_board *board, struct weir_plan *plan, uint64_t now);

/* indexes gives the grouping's types, the cheapest first. */
void regroup_apply(struct weir_plan *plan, const struct grouping *grouping,
		   const unsigned int *indexes);

#endif
