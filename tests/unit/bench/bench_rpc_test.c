// SPDX-License-Identifier: MIT
/* Drawing an RPC benchmark's requests, and scoring made-up outcomes. */
#include <math.h>

#include "bench/rpc.h"
#include "common/util.h"
#include "support/test.h"

#define RATE	 20000
#define USUAL_NS (100 * NS_PER_US)

static const struct workload even = { { { "short", 1e4, 0.5, 0 }, { "long", 1e5, 0.5, 0 } }, 2 };
static const struct workload skewed = { { { "short", 1e4, 0.9, 1 }, { "long", 1e5, 0.1, 1 } }, 2 };
static const struct rpc_trial steady = { &even, .rate = RATE, .measured_ns = 2 * NS_PER_S,
					 .flows = 8 };

static void assert_near(double value, double expected)
{
	assert_in_range((uint64_t)value, (uint64_t)(expected * 0.95), (uint64_t)(expected * 1.05));
}

/* Marks the requests that are due from one time until another as answered after_ns later. */
static void answer(struct rpc_schedule *schedule, uint64_t from_ns, uint64_t to_ns,
		   uint64_t after_ns)
{
	for (size_t i = rpc_schedule_find(schedule, from_ns);
	     i < rpc_schedule_find(schedule, to_ns); i++) {
		schedule->requests[i].sent_ns = schedule->requests[i].due_ns + NS_PER_US;
		schedule->requests[i].answered_ns = schedule->requests[i].due_ns + after_ns;
	}
}

TEST(a_shift_keeps_the_load)
{
	struct rpc_trial trial = steady;
	struct rpc_schedule schedule;
	double work_ns[2] = { 0 };

	trial.shifted = &skewed;
	assert_ok(rpc_schedule_draw(&schedule, &trial));
	for (size_t i = 0; i < schedule.count; i++)
		work_ns[schedule.requests[i].due_ns >= NS_PER_S] += schedule.requests[i].service_ns;
	assert_near((double)rpc_schedule_find(&schedule, NS_PER_S), RATE);
	assert_near(work_ns[0], RATE * workload_mean_ns(&even));
	assert_near(work_ns[1], work_ns[0]);
	free(schedule.requests);
}

TEST(bursts_keep_the_mean_rate)
{
	struct rpc_trial trial = steady;
	struct rpc_schedule schedule;
	double within = 0;

	trial.bursts = (struct rpc_bursts){ 4, NS_PER_MS, 5 * NS_PER_MS };
	assert_ok(rpc_schedule_draw(&schedule, &trial));
	for (size_t i = 0; i < schedule.count; i++)
		within += schedule.requests[i].due_ns % (5 * NS_PER_MS) < NS_PER_MS;
	assert_near((double)schedule.count, 2 * RATE);
	assert_near(within, RATE);
	free(schedule.requests);
}

TEST(a_lost_request_is_infinitely_late)
{
	struct rpc_schedule schedule;
	struct rpc_score score;

	assert_ok(rpc_schedule_draw(&schedule, &steady));
	answer(&schedule, 0, RPC_NEVER, USUAL_NS);
	for (size_t i = 0; i < schedule.count; i += 200)
		schedule.requests[i].answered_ns = RPC_NEVER;
	assert_ok(rpc_score(&schedule, RPC_ANY_TYPE, 0, RPC_NEVER, &score));
	assert_int_equal(score.sent - score.answered, howmany(schedule.count, 200));
	assert_true(score.latency.p99_ns == USUAL_NS && isinf(score.latency.p999_ns));
	assert_true(score.lateness.p50_ns == NS_PER_US);
	assert_true(score.round_trip.p50_ns == USUAL_NS - NS_PER_US);
	free(schedule.requests);
}

static double recovery_after(uint64_t trouble_ns)
{
	struct rpc_shift_score score;
	struct rpc_schedule schedule;

	assert_ok(rpc_schedule_draw(&schedule, &steady));
	answer(&schedule, 0, RPC_NEVER, USUAL_NS);
	answer(&schedule, NS_PER_S, NS_PER_S + trouble_ns, 10 * USUAL_NS);
	assert_ok(rpc_score_shift(&schedule, &steady, &score));
	free(schedule.requests);
	return score.recovery_ns;
}

TEST(recovery_is_when_the_tail_has_come_back)
{
	assert_true(recovery_after(0) == 0);
	assert_true(recovery_after(60 * NS_PER_MS) == 75 * NS_PER_MS);
	assert_true(isinf(recovery_after(NS_PER_S)));
}

TEST_MAIN()
