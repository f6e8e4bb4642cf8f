/* SPDX-License-Identifier: MIT */
/*
 * This folder decides which of a service's request types share which queues. It does no I/O. The
 * controller runs it on the totals that the XDP program keeps, and 'weir plan rpc' on a workload
 * that the user describes.
 *
 *   learn     turns the totals into each type's rate and cost, and so into a workload
 *   regroup   decides when the groups are worth judging again, and moves the fewest queues
 *   grouping  searches for the best groups of types, and the best number of cores for each
 *   simulate  scores one candidate, with the XDP program's own code for picking a queue
 *   arrange   lays the plan out in the form that the XDP program reads
 *   types     converts between a type's index in the plan and its name
 *   workload  is a mix of types with their costs and shares
 *
 * Only the default group is ever split, into learned groups. Groups that the user made stay.
 */
#pragma once

#include "plan/service/grouping.h"
#include "plan/service/learn.h"

/* The conditions under which the present groups were last judged. */
struct regrouper {
	double work[WEIR_MAX_TYPES]; /* each type's share of the work */
	double load;
	unsigned int cores;
	uint64_t judged_ns;
	uint64_t dead_until_ns[WEIR_MAX_QUEUES];
};

/* The default group and the learned groups that were split off it, with their live queues. */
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
	unsigned int indexes[WEIR_MAX_TYPES]; /* in the plan, of each type of the workload */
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
/* The slow part. Returns 1 if simulation shows a clear gain from other groups, or else 0. */
int regroup_search(struct regrouping *regrouping);
/*
 * Puts the best groups into the plan, which must then be arranged again. Only the plan's costs may
 * have changed since regroup_is_due().
 */
void regroup_adopt(const struct regrouping *regrouping, struct weir_plan *plan);
