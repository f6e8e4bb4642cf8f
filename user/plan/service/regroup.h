/* SPDX-License-Identifier: MIT */
/* Deciding when to split a service's default group anew, and doing so with the fewest moves. */
#pragma once

#include "plan/service/grouping.h"
#include "plan/service/learn.h"

/* What the grouping in force was last judged for. */
struct regrouper {
	double work[WEIR_MAX_TYPES]; /* each type's share of the work */
	double load;
	unsigned int cores;
	uint64_t judged_ns;
	uint64_t dead_until_ns[WEIR_MAX_QUEUES];
};

/* The default group and those split off it. */
struct queue_pool {
	unsigned int groups[MAX_LEARNED_GROUPS]; /* that it may use, the costliest first */
	unsigned int group_count;
	unsigned int queues[WEIR_MAX_QUEUES];
	unsigned int queue_count;
};

/* All that one search needs. It points to nothing, so that it can be handed to another thread. */
struct regrouping {
	struct queue_pool pool;
	struct workload workload;
	unsigned int indexes[WEIR_MAX_TYPES];
	double rate;
	struct scenario scenario; /* without its workload */
	bool has_current;
	struct grouping current, best;
};

/*
 * Whether the groups of plan, which is arranged, should be judged again; it then fills in
 * regrouping. Queues that board shows to be dead do not count as cores.
 */
bool regroup_is_due(struct regrouper *regrouper, const struct learner *learner,
		    enum weir_policy policy, const struct weir_board *board,
		    const struct weir_plan *plan, uint64_t now, struct regrouping *regrouping);
/* The slow part. Returns 1 if simulation shows a clear gain from other groups. */
int regroup_search(struct regrouping *regrouping);
/* Only the plan's costs may have changed meanwhile. It must then be arranged again. */
void regroup_adopt(const struct regrouping *regrouping, struct weir_plan *plan);
