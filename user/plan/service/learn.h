/* SPDX-License-Identifier: MIT */
/*
 * Learns a service's mix of types, their costs and the round trip to its queues. The XDP program
 * only adds to totals; each update takes their growth into moving averages.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "plan/service/workload.h"

struct estimate {
	double rate;		      /* requests a second */
	double mean_ns, spread_ns;    /* its cost, and the mean distance from that */
	double samples;		      /* that the mean rests on, up to a limit */
	double lone_ns, lone_samples; /* latency at an idle queue: cost plus round trip */
	double sure_ns, sure_samples; /* cost alone: reported, or seen under a backlog */
	uint64_t heard_ns;	      /* when it last had a request */
};

struct learner {
	struct weir_service_totals seen;
	uint64_t seen_ns;
	double rate_weight; /* the time that the rates rest on, in seconds */
	struct estimate types[WEIR_MAX_TYPES];
};

/* Starts from what a plan already holds. */
void learner_init(struct learner *learner, const struct weir_service_totals *totals,
		  const struct weir_plan *plan, uint64_t now);
void learner_update(struct learner *learner, const struct weir_service_totals *totals,
		    uint64_t now);

/* Writes new types, costs and the round trip into plan, and says whether any changed enough. */
bool learner_apply(const struct learner *learner, struct weir_plan *plan);

/*
 * A raw type too large to be its own index is a wide type, and needs one of a few spare indexes. If
 * a new one finds none free, this gives the index of a learned one that has long been idle;
 * otherwise -1.
 */
int learner_find_stale(const struct learner *learner, const struct weir_plan *plan);
/* Frees that index. The totals must be changed alike, by totals_retire(). */
void learner_retire(struct learner *learner, struct weir_plan *plan, unsigned int type);
/* Counts a type's requests as 'other', and forgets the rest. The other types may be in use. */
void totals_retire(struct weir_service_totals *totals, unsigned int type);

/*
 * The types with a known cost that are arriving, among those marked in wanted. A type's name is
 * left empty, and indexes gets its index. Returns their requests a second.
 */
double learner_workload(const struct learner *learner, const bool *wanted,
			struct workload *workload, unsigned int *indexes);
