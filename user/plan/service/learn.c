// SPDX-License-Identifier: MIT
#include "plan/service/learn.h"

#include <math.h>
#include <string.h>

#include "common/util.h"
#include "pick.h"

/* A mean rests on about this many of the latest samples. */
#define SAMPLE_MEMORY	      64
#define FEWEST_SAMPLES	      3
#define FEWEST_FOR_ROUND_TRIP 16
#define UNANSWERED_REQUESTS   64
/* Rates rest on about this many requests, and on a time within these bounds. */
#define REQUEST_MEMORY	   200
#define SHORTEST_MEMORY_S  0.025
#define LONGEST_MEMORY_S   10.0
#define LEARNED_WIDE_TYPES 47
#define STALE_NS	   (60 * NS_PER_S)
#define LEAST_COST_NS	   100
/* An estimate must differ from the plan's value by this share before the plan is rewritten. */
#define NOTABLE 0.06

void learner_init(struct learner *learner, const struct weir_service_totals *totals,
		  const struct weir_plan *plan, uint64_t now)
{
	memset(learner, 0, sizeof(*learner));
	learner->seen = *totals;
	learner->seen_ns = now;
	for (unsigned int i = 0; i < WEIR_MAX_TYPES; i++) {
		learner->types[i].heard_ns = now;
		learner->types[i].mean_ns = plan->costs[i].mean_ns;
		learner->types[i].spread_ns = plan->costs[i].spread_ns;
		learner->types[i].samples = plan->costs[i].mean_ns ? FEWEST_SAMPLES : 0;
	}
}

static double blend(double mean, double weight, uint64_t sum, uint64_t count)
{
	return count ? (mean * weight + (double)sum) / (weight + (double)count) : mean;
}

static void take_samples(double *mean, double *weight, uint64_t sum, uint64_t count)
{
	*mean = blend(*mean, *weight, sum, count);
	*weight = fmin(*weight + (double)count, SAMPLE_MEMORY);
}

static void update_type(struct estimate *type, const struct weir_type_totals *before,
			const struct weir_type_totals *after)
{
	uint64_t samples = after->samples - before->samples;

	type->spread_ns = blend(type->spread_ns, type->samples,
				after->spread_ns - before->spread_ns, samples);
	take_samples(&type->mean_ns, &type->samples, after->took_ns - before->took_ns, samples);
	take_samples(&type->lone_ns, &type->lone_samples,
		     after->lone_latency_ns - before->lone_latency_ns,
		     after->lone_samples - before->lone_samples);
	take_samples(&type->sure_ns, &type->sure_samples,
		     after->sure_took_ns - before->sure_took_ns,
		     after->sure_samples - before->sure_samples);
}

void learner_update(struct learner *learner, const struct weir_service_totals *totals, uint64_t now)
{
	double elapsed = (double)(now - learner->seen_ns) / NS_PER_S, rate = 0;
	double weight = learner->rate_weight;

	if (elapsed <= 0)
		return;
	for (unsigned int i = 0; i < WEIR_MAX_TYPES; i++) {
		const struct weir_type_totals *before = &learner->seen.types[i],
					      *after = &totals->types[i];
		struct estimate *type = &learner->types[i];

		update_type(type, before, after);
		if (after->requests != before->requests)
			type->heard_ns = now;
		type->rate = (type->rate * weight + (double)(after->requests - before->requests)) /
			     (weight + elapsed);
		rate += type->rate;
	}
	learner->rate_weight =
		fmin(weight + elapsed,
		     fmax(fmin(REQUEST_MEMORY / rate, LONGEST_MEMORY_S), SHORTEST_MEMORY_S));
	learner->seen = *totals;
	learner->seen_ns = now;
}

static bool update_if_notable(__u32 *value, double estimate, double scale)
{
	if (fabs(estimate - *value) <= NOTABLE * scale)
		return false;
	*value = (__u32)fmin(estimate, INT32_MAX);
	return true;
}

/*
 * The round trip is what a request to an idle queue takes beyond its cost, which the cheapest type
 * shows most clearly. Until a queue has had a backlog the two cannot be told apart, and the round
 * trip counts as cost.
 */
static bool update_round_trip(const struct learner *learner, struct weir_plan *plan)
{
	const struct estimate *best = NULL;

	for (const struct estimate *type = learner->types; type < learner->types + WEIR_MAX_TYPES;
	     type++)
		if (type->rate > 1 &&
		    fmin(type->lone_samples, type->sure_samples) >= FEWEST_FOR_ROUND_TRIP &&
		    (!best || type->sure_ns < best->sure_ns))
			best = type;
	return best && update_if_notable(&plan->round_trip_ns,
					 fmax(best->lone_ns - best->sure_ns, 0), best->lone_ns);
}

/*
 * Marks the types that never get a reply, so that none is waited for. While no type at all is
 * answered, the servers may simply be down, so none is marked.
 */
static bool mark_one_way(const struct weir_service_totals *totals, struct weir_plan *plan)
{
	bool answering = false, changed = false;

	for (unsigned int i = 0; i < WEIR_MAX_TYPES; i++)
		answering |= totals->types[i].samples > 0;
	for (unsigned int i = 0; i < WEIR_MAX_TYPES; i++) {
		const struct weir_type_totals *type = &totals->types[i];
		bool one_way = answering && type->requests >= UNANSWERED_REQUESTS &&
			       !type->samples && !type->surprises;

		changed |= plan->one_way[i] != one_way;
		plan->one_way[i] = one_way;
	}
	return changed;
}

/*
 * Gives an index to the value that the XDP program last saw without one. Frequent values are the
 * likeliest to be seen first. Some indexes are left for the types that a user's groups name.
 */
static bool index_wide_type(__u64 value, struct weir_plan *plan)
{
	if (weir_raw_type(plan, value, sizeof(value)) != WEIR_OTHER_TYPE)
		return false;
	for (unsigned int i = 0; i < LEARNED_WIDE_TYPES; i++) {
		if (!plan->wide_types[i]) {
			plan->wide_types[i] = value;
			return true;
		}
	}
	return false;
}

bool learner_apply(const struct learner *learner, struct weir_plan *plan)
{
	bool changed = update_round_trip(learner, plan);

	changed |= index_wide_type(learner->seen.stranger, plan);
	changed |= mark_one_way(&learner->seen, plan);
	for (unsigned int i = 0; i < WEIR_MAX_TYPES; i++) {
		const struct estimate *type = &learner->types[i];
		double mean = fmax(type->mean_ns, LEAST_COST_NS);

		if (type->samples < FEWEST_SAMPLES)
			continue;
		changed |= update_if_notable(&plan->costs[i].mean_ns, mean, mean);
		changed |= update_if_notable(&plan->costs[i].spread_ns, fmin(type->spread_ns, mean),
					     mean);
	}
	return changed;
}

int learner_find_stale(const struct learner *learner, const struct weir_plan *plan)
{
	int stale = -1;

	if (learner->types[WEIR_OTHER_TYPE].heard_ns != learner->seen_ns ||
	    weir_raw_type(plan, learner->seen.stranger, sizeof(__u64)) != WEIR_OTHER_TYPE)
		return -1;
	for (int i = 0; i < LEARNED_WIDE_TYPES; i++) {
		int type = WEIR_FIRST_WIDE_TYPE + i;
		unsigned int group = plan->type_group[type];

		if (!plan->wide_types[i])
			return -1;
		if ((group == WEIR_DEFAULT_GROUP || plan->groups[group].learned) &&
		    learner->seen_ns - learner->types[type].heard_ns >= STALE_NS)
			stale = type;
	}
	return stale;
}

void totals_retire(struct weir_service_totals *totals, unsigned int type)
{
	__sync_fetch_and_add(&totals->types[WEIR_OTHER_TYPE].requests,
			     totals->types[type].requests);
	totals->types[type] = (struct weir_type_totals){ 0 };
}

void learner_retire(struct learner *learner, struct weir_plan *plan, unsigned int type)
{
	totals_retire(&learner->seen, type);
	learner->types[type] = (struct estimate){ .heard_ns = learner->seen_ns };
	plan->wide_types[type - WEIR_FIRST_WIDE_TYPE] = 0;
	plan->costs[type] = (struct weir_cost){ 0 };
	plan->one_way[type] = false;
	plan->type_group[type] = WEIR_DEFAULT_GROUP;
}

double learner_workload(const struct learner *learner, const bool *wanted,
			struct workload *workload, unsigned int *indexes)
{
	double rate = 0;

	workload->count = 0;
	for (unsigned int i = 0; i < WEIR_MAX_TYPES; i++) {
		const struct estimate *type = &learner->types[i];
		double mean = fmax(type->mean_ns, LEAST_COST_NS);
		unsigned int at = workload->count;

		if (!wanted[i] || type->samples < FEWEST_SAMPLES || type->rate < 1e-6)
			continue;
		for (workload->count++; at && workload->types[at - 1].mean_ns > mean; at--) {
			workload->types[at] = workload->types[at - 1];
			indexes[at] = indexes[at - 1];
		}
		indexes[at] = i;
		workload->types[at] = (struct workload_type){
			.mean_ns = mean,
			.share = type->rate,
			.variation = workload_variation(
				(struct weir_cost){ (__u32)mean, (__u32)type->spread_ns }),
		};
		rate += type->rate;
	}
	for (unsigned int i = 0; i < workload->count; i++)
		workload->types[i].share /= rate;
	return rate;
}
