// SPDX-License-Identifier: MIT
/* Works out the percentiles of an RPC benchmark's latencies, and its recovery after a shift. */
#include <math.h>

#include "bench/rpc.h"
#include "common/error.h"
#include "common/util.h"

#define CALM_WINDOWS   4
#define CALM_FACTOR    2
#define SETTLED_FACTOR 4

static int compare_times(const void *a, const void *b)
{
	double first = *(const double *)a, second = *(const double *)b;

	return (first > second) - (first < second);
}

static struct rpc_percentiles percentiles_of(double *times, size_t count)
{
	if (!count)
		return (struct rpc_percentiles){ NAN, NAN, NAN };
	qsort(times, count, sizeof(*times), compare_times);
	return (struct rpc_percentiles){ times[(count * 500 - 1) / 1000],
					 times[(count * 990 - 1) / 1000],
					 times[(count * 999 - 1) / 1000] };
}

static double span_ns(uint64_t from_ns, uint64_t to_ns)
{
	return to_ns == RPC_NEVER ? INFINITY : (double)(to_ns - from_ns);
}

int rpc_score(const struct rpc_schedule *schedule, int type, uint64_t from_ns, uint64_t to_ns,
	      struct rpc_score *score)
{
	size_t first = rpc_schedule_find(schedule, from_ns);
	size_t count = rpc_schedule_find(schedule, to_ns) - first;
	double *latency = calloc(3 * count + 1, sizeof(*latency)), *round_trip, *lateness;

	if (!latency)
		return fail(ENOMEM, "no memory to sort %zu requests", count);
	round_trip = latency + count;
	lateness = round_trip + count;
	*score = (struct rpc_score){ 0 };
	for (size_t i = first; i < first + count; i++) {
		const struct rpc_request *request = &schedule->requests[i];

		if (type != RPC_ANY_TYPE && type != request->type)
			continue;
		latency[score->due] = span_ns(request->due_ns, request->answered_ns);
		round_trip[score->due] = span_ns(request->sent_ns, request->answered_ns);
		lateness[score->due] = span_ns(request->due_ns, request->sent_ns);
		score->due++;
		score->sent += request->sent_ns != RPC_NEVER;
		score->answered += request->answered_ns != RPC_NEVER;
		score->duplicates += request->duplicates;
	}
	score->latency = percentiles_of(latency, score->due);
	score->round_trip = percentiles_of(round_trip, score->due);
	score->lateness = percentiles_of(lateness, score->due);
	free(latency);
	return 0;
}

static int cheapest_p99(const struct rpc_schedule *schedule, uint64_t from_ns, uint64_t to_ns,
			double *p99_ns)
{
	struct rpc_score score;
	int err = rpc_score(schedule, 0, from_ns, to_ns, &score);

	*p99_ns = err ? NAN : score.latency.p99_ns;
	return err;
}

static int find_recovery(const struct rpc_schedule *schedule, const struct rpc_trial *trial,
			 struct rpc_shift_score *score)
{
	uint64_t shift_ns = rpc_shift_ns(trial), calm_since_ns = shift_ns;

	score->recovery_ns = INFINITY;
	if (!isfinite(score->settled_p99_ns) ||
	    score->settled_p99_ns > SETTLED_FACTOR * score->before_p99_ns)
		return 0;
	for (uint64_t ns = shift_ns + RPC_WINDOW_NS; ns <= rpc_end_ns(trial); ns += RPC_WINDOW_NS) {
		double p99_ns;
		int err = cheapest_p99(schedule, ns - RPC_WINDOW_NS, ns, &p99_ns);

		if (err)
			return err;
		if (p99_ns > CALM_FACTOR * score->settled_p99_ns)
			calm_since_ns = ns;
		if (ns - calm_since_ns == CALM_WINDOWS * RPC_WINDOW_NS) {
			score->recovery_ns = (double)(calm_since_ns - shift_ns);
			break;
		}
	}
	return 0;
}

int rpc_score_shift(const struct rpc_schedule *schedule, const struct rpc_trial *trial,
		    struct rpc_shift_score *score)
{
	uint64_t shift_ns = rpc_shift_ns(trial), end_ns = rpc_end_ns(trial);
	uint64_t ns = shift_ns - RPC_WINDOWS_BEFORE * RPC_WINDOW_NS;
	int err = cheapest_p99(schedule, trial->warmup_ns, shift_ns, &score->before_p99_ns);

	if (!err)
		err = cheapest_p99(schedule, (shift_ns + end_ns) / 2, end_ns,
				   &score->settled_p99_ns);
	for (int i = 0; !err && i < RPC_WINDOWS; i++, ns += RPC_WINDOW_NS)
		err = cheapest_p99(schedule, ns, ns + RPC_WINDOW_NS, &score->window_p99_ns[i]);
	return err ?: find_recovery(schedule, trial, score);
}
