// SPDX-License-Identifier: MIT
/* The controller's learning and regrouping, on made-up totals and a made-up clock. */
#include <math.h>

#include "common/util.h"
#include "pick.h"
#include "plan/service/arrange.h"
#include "plan/service/regroup.h"
#include "support/test.h"
#include "support/vectors.h"

#define QUEUES	 16
#define TICK_NS	 (10 * NS_PER_MS)
#define SHORT	 3
#define LONG	 1
#define SHORT_NS 200000.0
#define LONG_NS	 2000000.0

static struct weir_service_totals totals;
static struct regrouper regrouper;
static bool in_use[WEIR_MAX_QUEUES];
static struct weir_board board;
static struct learner learner;
/* Of one queue, for the tests of how its replies are judged. */
static struct weir_outlook outlook;
static struct weir_ledger ledger;
static struct weir_plan plan;
static uint64_t now, draws;
static double load;

static int start(void **state)
{
	(void)state;
	totals = (struct weir_service_totals){ 0 };
	regrouper = (struct regrouper){ 0 };
	plan = (struct weir_plan){ .groups[WEIR_DEFAULT_GROUP].name = "default" };
	memset(in_use, true, QUEUES);
	plan_arrange(&plan, in_use);
	now = 10 * NS_PER_S;
	draws = 0;
	load = 0.8;
	board = (struct weir_board){ 0 };
	outlook = (struct weir_outlook){ 0 };
	ledger = (struct weir_ledger){ 0 };
	learner_init(&learner, &totals, &plan, now);
	return 0;
}

static void serve(unsigned int type, double ns)
{
	totals.types[type].requests++;
	totals.types[type].samples++;
	totals.types[type].took_ns += (uint64_t)ns;
}

static void regroup(void)
{
	static struct regrouping regrouping;
	int result;

	if (!regroup_is_due(&regrouper, &learner, WEIR_POLICY_AUTO, &board, &plan, now,
			    &regrouping))
		return;
	result = regroup_search(&regrouping);
	assert_in_range(result, 0, 1);
	if (result)
		regroup_adopt(&regrouping, &plan);
}

/*
 * Runs the controller's loop for so many ticks, on requests whose types are drawn at random.
 * Returns how many queues changed groups.
 */
static unsigned int run(double short_share, unsigned int ticks)
{
	double mean = short_share * SHORT_NS + (1 - short_share) * LONG_NS;
	unsigned int moves = 0;

	while (ticks--) {
		struct weir_plan before = plan;

		for (int i = 0; i < (int)(load * QUEUES * TICK_NS / mean); i++) {
			bool cheap = (double)(vectors_mix(++draws) % 1000) < 1000 * short_share;

			serve(cheap ? SHORT : LONG, cheap ? SHORT_NS : LONG_NS);
		}
		now += TICK_NS;
		learner_update(&learner, &totals, now);
		learner_apply(&learner, &plan);
		regroup();
		plan_arrange(&plan, in_use);
		for (int i = 0; i < QUEUES; i++)
			moves += plan.queue_group[i] != before.queue_group[i];
	}
	return moves;
}

static const struct weir_group *group_of(unsigned int type)
{
	return &plan.groups[plan.type_group[type]];
}

TEST(types_get_costs_and_groups)
{
	run(0.5, 30);
	assert_int_equal(plan.costs[SHORT].mean_ns, SHORT_NS);
	assert_int_equal(plan.costs[LONG].mean_ns, LONG_NS);
	assert_true(group_of(SHORT)->learned);
	assert_in_range(group_of(SHORT)->count, 1, 3);
	assert_int_equal(group_of(SHORT)->spare, group_of(LONG)->count);
	assert_int_equal(group_of(SHORT)->tier, weir_bit_length(SHORT_NS));
	/* A type never seen goes with the costliest. */
	assert_ptr_equal(group_of(200), group_of(LONG));
	assert_int_equal(group_of(LONG)->spare, 0);
}

TEST(a_steady_mix_moves_no_cores)
{
	run(0.9, 50);
	assert_in_range(run(0.9, 500), 0, 1);
}

TEST(a_shift_moves_only_the_cores_that_it_must)
{
	unsigned int before, moves;

	run(0.5, 50);
	before = group_of(SHORT)->count;
	moves = run(0.9, 10);
	assert_in_range(group_of(SHORT)->count, 6, 9);
	assert_int_equal(moves, group_of(SHORT)->count - before);
}

static unsigned int live_cores(unsigned int type)
{
	unsigned int count = 0;

	for (int i = 0; i < QUEUES; i++)
		count += plan.queue_group[i] == plan.type_group[type] && !board.queues[i].strikes;
	return count;
}

/* Gives the first queues of the type's group that many strikes. */
static void strike(unsigned int type, unsigned int queues, unsigned int strikes)
{
	for (unsigned int i = 0; i < queues; i++)
		board.queues[plan.order[group_of(type)->first + i]].strikes = strikes;
}

TEST(a_group_whose_queues_died_gets_live_ones)
{
	load = 0.6;
	run(0.5, 50);
	strike(SHORT, group_of(SHORT)->count, 2);
	run(0.5, 4);
	assert_true(group_of(SHORT)->learned);
	assert_in_range(live_cores(SHORT), 1, 3);
	assert_int_equal(run(0.5, 300), 0);
	assert_int_equal(plan.count, QUEUES);
}

TEST(queues_are_regrouped_when_some_die_and_when_they_return)
{
	unsigned int before;

	run(0.9, 50);
	before = live_cores(LONG);
	strike(LONG, 6, 2);
	load = 0.5;
	run(0.9, 10);
	assert_in_range(live_cores(LONG), 5, 7);
	assert_in_range(live_cores(SHORT), 3, 5);
	board = (struct weir_board){ 0 };
	load = 0.8;
	run(0.9, 300);
	assert_in_range(live_cores(LONG), before - 2, before + 2);
	assert_true(group_of(SHORT)->learned);
}

TEST(stalls_and_queues_that_come_and_go_move_no_cores)
{
	struct weir_board dead;

	load = 0.6;
	run(0.5, 50);
	strike(SHORT, group_of(SHORT)->count, 1);
	assert_int_equal(run(0.5, 20), 0);
	strike(SHORT, group_of(SHORT)->count, 2);
	dead = board;
	run(0.5, 20);
	for (int i = 0; i < 10; i++) {
		board = i % 2 ? dead : (struct weir_board){ 0 };
		assert_int_equal(run(0.5, 30), 0);
	}
	/* With none alive there is nothing to divide. */
	for (int i = 0; i < QUEUES; i++)
		board.queues[i].strikes = 2;
	assert_int_equal(run(0.5, 30), 0);
}

TEST(groups_set_by_hand_are_left_alone)
{
	plan.groups[1] = (struct weir_group){ .name = "mine" };
	plan.type_group[9] = plan.queue_group[0] = plan.queue_group[7] = 1;
	plan_arrange(&plan, in_use);
	run(0.5, 30);
	assert_true(plan.type_group[9] == 1 && plan.queue_group[0] == 1 &&
		    plan.queue_group[7] == 1);
	assert_int_equal(group_of(9)->count, 2);
	assert_int_equal(group_of(SHORT)->count + group_of(SHORT)->spare, QUEUES - 2);
}

TEST(a_changed_cost_is_followed)
{
	run(0.5, 10);
	for (int tick = 0; tick < 10; tick++) {
		for (int i = 0; i < 50; i++)
			serve(SHORT, 3 * SHORT_NS);
		learner_update(&learner, &totals, now += TICK_NS);
	}
	assert_true(learner_apply(&learner, &plan));
	assert_in_range(plan.costs[SHORT].mean_ns, 2.9 * SHORT_NS, 3 * SHORT_NS);
	assert_false(learner_apply(&learner, &plan));
}

TEST(the_round_trip_is_what_a_lone_request_takes_extra)
{
	totals.types[SHORT] = (struct weir_type_totals){ .requests = 200,
							 .lone_samples = 100,
							 .lone_latency_ns = 100 * 45000ULL,
							 .sure_samples = 100,
							 .sure_took_ns = 100 * 15000ULL };
	learner_update(&learner, &totals, now + TICK_NS);
	learner_apply(&learner, &plan);
	assert_int_equal(plan.round_trip_ns, 30000);
}

/* Notes a request to the queue, and its reply took_ns later. */
static void exchange(struct weir_cost cost, __u32 round_trip_ns, uint64_t took_ns)
{
	struct weir_reply reply = { .sent_ns = now,
				    .cost_ns = cost.mean_ns,
				    .round_trip_ns = round_trip_ns };

	weir_note_request(&outlook, &ledger, cost, round_trip_ns, now);
	reply.through = ledger.sent;
	reply.now = now += took_ns;
	weir_note_reply(&outlook, &ledger, &reply);
}

TEST(a_queue_learns_that_it_is_slow_and_that_it_no_longer_is)
{
	for (int i = 0; i < 600; i++) {
		exchange((struct weir_cost){ 1000, 0 }, 0, i < 300 ? 2000 : 1000);
		if (i < WEIR_PACE_SAMPLES - 1)
			assert_int_equal(outlook.slowness, 0);
		if (i == 299)
			assert_in_range(outlook.slowness, 14, 17);
	}
	assert_int_equal(outlook.slowness, 0);
}

/* One query in five takes 50 ms, and the cost is the mean of all: 10.08 ms. */
TEST(a_resolvers_late_answers_do_not_make_it_slow)
{
	const struct weir_cost cost = { 10080000, 10080000 };

	outlook.may_recurse = true;
	for (int i = 0; i < 100000; i++) {
		exchange(cost, 0, vectors_mix(++draws) % 5 ? 100000 : 50 * NS_PER_MS);
		assert_int_equal(outlook.slowness, 0);
	}
}

TEST(a_resolver_is_slow_only_beyond_the_round_trips_jitter)
{
	const struct weir_cost cost = { 5000, 5000 };

	outlook.may_recurse = true;
	for (int i = 0; i < 400; i++) {
		exchange(cost, 70000, i < 200 ? 100000 : 300000);
		if (i < 200)
			assert_int_equal(outlook.slowness, 0);
	}
	assert_true(outlook.slowness);
}

TEST(a_failure_says_nothing_of_pace)
{
	weir_note_request(&outlook, &ledger, (struct weir_cost){ 1000, 0 }, 0, now);
	weir_note_reply(&outlook, &ledger,
			&(struct weir_reply){ now + 1, now, ledger.sent, 1000, 0, true });
	assert_true(!ledger.samples && !outlook.outstanding && outlook.failures == 1);
}

/*
 * A run of failures may count against a queue only if chance would give it at most once in 10,000.
 */
TEST(a_run_of_failures_counts_only_beyond_chance)
{
	assert_true(weir_is_beyond_chance(WEIR_FEWEST_FAILURES, 0));
	for (unsigned int share = 0; share <= WEIR_WHOLE_SHARE; share += 64)
		for (unsigned int run = 0; run <= UINT8_MAX; run++)
			if (weir_is_beyond_chance(run, share))
				assert_true(pow((double)share / WEIR_WHOLE_SHARE, run) <= 1e-4);
}

TEST(a_probed_queue_is_retried_only_once_it_has_answered)
{
	outlook.probed_until_ns = now + WEIR_VERDICT_NS;
	weir_note_request(&outlook, &ledger, (struct weir_cost){ 1000, 0 }, 0, now);
	assert_true(weir_is_down(&outlook, now + NS_PER_S, 0, false));
	assert_false(weir_is_down(&outlook, outlook.probed_until_ns, 0, false));
	outlook.probe_answered_ns = now + NS_PER_S / 2;
	assert_false(weir_is_down(&outlook, now + NS_PER_S, 0, true));
}

TEST(more_requests_do_not_hide_a_dead_queue)
{
	const struct weir_cost cost = { 100000, 70000 };
	uint64_t died = now;

	for (; !weir_is_silent(&outlook, now, 10000) && now < died + NS_PER_S; now += 105000)
		weir_note_request(&outlook, &ledger, cost, 10000, now);
	assert_in_range(now - died, WEIR_SILENCE_NS, WEIR_SILENCE_NS + NS_PER_MS);
}

TEST(a_type_is_one_way_until_it_is_answered)
{
	totals.types[9].requests = 1000;
	learner_update(&learner, &totals, now += TICK_NS);
	learner_apply(&learner, &plan);
	assert_false(plan.one_way[9]);
	run(0.5, 1);
	assert_true(plan.one_way[9] && !plan.one_way[SHORT] && !plan.one_way[10]);
	totals.types[9].surprises++;
	run(0.5, 1);
	assert_false(plan.one_way[9]);
}

TEST_MAIN(.before_each = start)
