// SPDX-License-Identifier: MIT
#include "plan/service/grouping.h"

#include <math.h>

#include "common/util.h"

/* A change must cut the score to this share, or the simulation's own noise would decide. */
#define WORTHWHILE   0.99
#define MAX_MOVES    24
#define FINE_PARTS   32
#define COARSE_PARTS 8
/* Moving less than 1/64 of the cores is lost in the noise, and would only take time. */
#define FINEST_PARTS 64
/* A search takes dozens of runs, so each is this many times shorter than the one reported. */
#define SEARCH_RUN_DIVISOR 4

void grouping_cluster(struct grouping *grouping, const struct workload *workload, unsigned int k)
{
	/* best[g][n]: the least scatter of the first n types in g + 1 groups. */
	double best[MAX_LEARNED_GROUPS][WEIR_MAX_TYPES + 1];
	unsigned int start[MAX_LEARNED_GROUPS][WEIR_MAX_TYPES + 1] = { { 0 } };
	unsigned int end = workload->count;

	for (unsigned int group = 0; group < k; group++) {
		for (unsigned int n = 0; n <= workload->count; n++) {
			double sum = 0, squares = 0;

			best[group][n] = INFINITY;
			for (unsigned int first = n; first-- > 0;) {
				double value = log(workload->types[first].mean_ns), total;

				sum += value;
				squares += value * value;
				total = squares - sum * sum / (n - first);
				total += group ? best[group - 1][first] : first ? INFINITY : 0;
				if (total < best[group][n]) {
					best[group][n] = total;
					start[group][n] = first;
				}
			}
		}
	}
	grouping->count = k;
	while (k--) {
		grouping->types[k] = end - start[k][end];
		end = start[k][end];
	}
}

void grouping_reserve(struct grouping *grouping, const struct workload *workload,
		      unsigned int cores)
{
	const struct workload_type *type = workload->types;
	double work[MAX_LEARNED_GROUPS] = { 0 };

	for (unsigned int group = 0; group < grouping->count; group++) {
		grouping->cores[group] = 1;
		for (unsigned int i = 0; i < grouping->types[group]; i++, type++)
			work[group] += type->mean_ns * type->share;
	}
	for (unsigned int given = grouping->count; given < cores; given++) {
		unsigned int busiest = 0;

		for (unsigned int group = 1; group < grouping->count; group++)
			if (work[group] / grouping->cores[group] >
			    work[busiest] / grouping->cores[busiest])
				busiest = group;
		grouping->cores[busiest]++;
	}
}

/* Simulates the candidate. Returns 1 if it is better, and has become the best. */
static int keep_if_better(const struct scenario *scenario, const struct grouping *candidate,
			  struct grouping *best, double *score)
{
	struct outcome outcome;
	int err = simulate(scenario, candidate, &outcome);

	if (err || outcome.score >= *score * WORTHWHILE)
		return err;
	*best = *candidate;
	*score = outcome.score;
	return 1;
}

/*
 * Whether some groups have more work than all the cores that they may use. A short run can miss
 * that, if their requests are rare.
 */
static bool starves(const struct scenario *scenario, const struct grouping *grouping)
{
	const struct workload *workload = scenario->workload;
	const struct workload_type *type = workload->types + workload->count;
	double per_ns = scenario->load * rack_capacity(&scenario->rack, workload) / NS_PER_S;
	double spare_cores = 0;

	for (unsigned int group = grouping->count; group-- > 0;) {
		spare_cores += grouping->cores[group];
		for (unsigned int i = 0; i < grouping->types[group]; i++) {
			type--;
			spare_cores -= per_ns * type->share * type->mean_ns;
		}
		if (spare_cores <= 0)
			return true;
	}
	return false;
}

/* Tries to move cores between each two groups. Returns 1 at the first move that helps. */
static int improve(const struct scenario *scenario, unsigned int step, struct grouping *best,
		   double *score)
{
	int result = 0;

	for (unsigned int pair = 0; pair < best->count * best->count && !result; pair++) {
		unsigned int to = pair / best->count, from = best->count - 1 - pair % best->count;
		struct grouping candidate = *best;

		if (from == to || candidate.cores[from] <= step)
			continue;
		candidate.cores[from] -= step;
		candidate.cores[to] += step;
		if (!starves(scenario, &candidate))
			result = keep_if_better(scenario, &candidate, best, score);
	}
	return result;
}

/* Moves cores while that helps: 1/parts of the rack's at first, and then ever fewer. */
static int refine(const struct scenario *scenario, unsigned int parts, struct grouping *best,
		  double *score)
{
	const unsigned int cores = scenario->rack.servers * scenario->rack.cores;
	unsigned int step = MAX(cores / parts, 1), least = MAX(cores / FINEST_PARTS, 1);

	for (int left = MAX_MOVES; left && step >= least && *score * WORTHWHILE > 1; left--) {
		int result = improve(scenario, step, best, score);

		if (result < 0)
			return result;
		step = result ? step : step / 2;
	}
	return 0;
}

static unsigned int most_groups(const struct scenario *scenario)
{
	return MIN(MIN(scenario->rack.servers * scenario->rack.cores, scenario->workload->count),
		   MAX_LEARNED_GROUPS);
}

static int try_groups(const struct scenario *scenario, unsigned int k, struct grouping *best,
		      double *score)
{
	struct grouping candidate = { 0 };
	int result;

	grouping_cluster(&candidate, scenario->workload, k);
	grouping_reserve(&candidate, scenario->workload,
			 scenario->rack.servers * scenario->rack.cores);
	result = keep_if_better(scenario, &candidate, best, score);
	return MIN(result, 0);
}

int grouping_choose(const struct scenario *scenario, unsigned int most, struct grouping *best,
		    double *score)
{
	int err = 0;

	*score = INFINITY;
	for (unsigned int k = 1; k <= MIN(most, most_groups(scenario)) && !err; k++)
		err = try_groups(scenario, k, best, score);
	return err ?: refine(scenario, FINE_PARTS, best, score);
}

/*
 * With a slow server, cores in proportion to work are a poor first guess, and the best k may not
 * look it. So every k is refined, in larger steps.
 */
static int choose_thoroughly(const struct scenario *scenario, struct grouping *best)
{
	double best_score;
	int err = grouping_choose(scenario, MAX_LEARNED_GROUPS, best, &best_score);

	for (unsigned int k = 2; k <= most_groups(scenario) && !err; k++) {
		struct grouping candidate = { 0 };
		double score = INFINITY;

		err = try_groups(scenario, k, &candidate, &score) ?:
			      refine(scenario, COARSE_PARTS, &candidate, &score);
		if (!err && score < best_score * WORTHWHILE) {
			*best = candidate;
			best_score = score;
		}
	}
	return err;
}

int grouping_evaluate(const struct scenario *scenario, struct grouping *grouping,
		      struct outcome *outcome)
{
	struct scenario search = *scenario;
	double score;
	int err = 0;

	search.seed = ~scenario->seed;
	search.requests = howmany(scenario->requests, SEARCH_RUN_DIVISOR);
	*grouping = (struct grouping){ 0 };
	if (weir_uses_groups(scenario->policy) && scenario->rack.slow_servers)
		err = choose_thoroughly(&search, grouping);
	else if (weir_uses_groups(scenario->policy))
		err = grouping_choose(&search, MAX_LEARNED_GROUPS, grouping, &score);
	return err ?: simulate(scenario, grouping, outcome);
}
