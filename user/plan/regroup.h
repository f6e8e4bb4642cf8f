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
	uint64_t judged_ns;
};

/*
 * Changes the learned groups in plan, which is arranged, if the workload has shifted and simulation
 * shows a clear gain. Returns 1 if it did; the plan must then be arranged again.
 */
int regroup(struct regrouper *regrouper, const struct learner *learner, enum weir_policy policy,
	    struct weir_plan *plan, uint64_t now);

/* indexes gives the grouping's types, the cheapest first. */
void regroup_apply(struct weir_plan *plan, const struct grouping *grouping,
		   const unsigned int *indexes);

#endif
