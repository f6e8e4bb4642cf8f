// SPDX-License-Identifier: MIT
/* What each policy does with what it knows of the queues. */
#include <sys/mman.h>

#include "control/service/groups.h"
#include "control/service/measures.h"
#include "control/state/map.h"
#include "control/state/tracer.h"
#include "pick.h"
#include "plan/service/regroup.h"
#include "support/test_service.h"

#define QUEUES	  4
#define SHORT	  1
#define LONG	  2
#define UNGROUPED 77
#define ONE_WAY	  78
#define TRIES	  64

#define QUEUE(n) (1U << (n))
#define ALL	 (QUEUE(QUEUES) - 1)

/* Long enough that the test's own pace, even under emulation, counts for nothing. */
#define SHORT_NS (20 * NS_PER_MS)
#define LONG_NS	 (2 * NS_PER_S)

static struct weir_board *board;

static void open_with(enum weir_policy policy)
{
	struct weir_service config =
		raw_service((struct weir_field){ 2, 1 }, (struct weir_field){ 0, 2 });

	config.policy = policy;
	test_service_open(config, AF_INET, QUEUES);
	fixture.service.plan.costs[SHORT] = (struct weir_cost){ SHORT_NS, NS_PER_S };
	fixture.service.plan.costs[UNGROUPED] = fixture.service.plan.costs[LONG] =
		(struct weir_cost){ LONG_NS, NS_PER_S };
	publish();
	board = board ?:
			mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED,
			     fixture.box->state.board, 0);
	assert_ptr_not_equal(board, MAP_FAILED);
	begin_row("policy %d", policy);
}

/* Queues 0 and 1 for the short type, and the others for the long one. */
static void split(void)
{
	static const struct regrouping halves = {
		.pool = { .groups = { WEIR_DEFAULT_GROUP, WEIR_MAX_GROUPS - 1 }, .group_count = 2 },
		.indexes = { SHORT, LONG },
		.best = { 2, { 1, 1 }, { 2, 2 } },
	};

	regroup_adopt(&halves, &fixture.service.plan);
	memset(fixture.service.plan.queue_group, WEIR_DEFAULT_GROUP, QUEUES);
	memset(fixture.service.plan.queue_group, fixture.service.plan.type_group[SHORT], 2);
	publish();
}

/* The queues that get some of many requests, each answered at once. */
static unsigned int queues_used(__u8 type)
{
	unsigned int used = 0;

	for (int i = 0; i < TRIES; i++)
		used |= QUEUE(answer(ask(type)));
	return used;
}

TEST(auto_takes_the_least_work)
{
	unsigned int busy = 0, lightest;

	open_with(WEIR_POLICY_AUTO);
	for (int i = 0; i < QUEUES - 1; i++)
		busy |= QUEUE(ask(LONG).queue);
	expect(queues_used(SHORT) == (ALL & ~busy));
	lightest = ask(SHORT).queue;
	expect(ask(SHORT).queue == lightest);
}

TEST(short_requests_borrow_idle_cores_and_long_ones_never)
{
	unsigned int used = 0;

	open_with(WEIR_POLICY_AUTO);
	split();
	expect(queues_used(SHORT) == (QUEUE(0) | QUEUE(1)));
	for (int i = 0; i < 3; i++)
		used |= QUEUE(ask(SHORT).queue);
	expect(__builtin_popcount(used) == 3 && (used & 3) == 3);

	open_with(WEIR_POLICY_AUTO);
	split();
	for (int i = 0; i < 4; i++)
		expect(ask(i % 2 ? LONG : UNGROUPED).queue >= 2);
	for (int i = 0; i < 4; i++)
		expect(ask(SHORT).queue < 2);
}

static bool keep_choice(void *choice, const struct weir_trace_event *event)
{
	*(enum weir_choice *)choice = event->request.choice;
	return true;
}

TEST(a_trace_says_which_search_found_the_queue)
{
	static const enum weir_choice reasons[] = { WEIR_CHOICE_IDLE, WEIR_CHOICE_IDLE,
						    WEIR_CHOICE_BORROWED, WEIR_CHOICE_BORROWED,
						    WEIR_CHOICE_LEAST_WORK };
	scoped_tracer tracer = { 0 };
	enum weir_choice choice;

	open_with(WEIR_POLICY_AUTO);
	split();
	assert_ok(tracer_start(&tracer, &fixture.box->state, &(struct trace_filter){ 0 },
			       keep_choice, &choice));
	for (size_t i = 0; i < ARRAY_SIZE(reasons); i++) {
		choice = WEIR_CHOICE_NONE;
		ask(SHORT);
		assert_ok(tracer_read(&tracer, 0));
		assert_int_equal(choice, reasons[i]);
	}
}

TEST(pallas_goes_round_whatever_the_work)
{
	open_with(WEIR_POLICY_PALLAS);
	split();
	ask(LONG);
	expect(queues_used(LONG) == (QUEUE(2) | QUEUE(3)));
}

TEST(jsq2_never_takes_the_longest_queue)
{
	unsigned int busy;

	open_with(WEIR_POLICY_JSQ2);
	split();
	busy = ask(LONG).queue;
	expect(queues_used(SHORT) == (ALL & ~QUEUE(busy)));
}

TEST(a_slow_core_is_the_last_choice)
{
	open_with(WEIR_POLICY_AUTO);
	board->queues[1] = (struct weir_outlook){ .slowness = 16, .free_at_ns = UINT64_MAX / 4 };
	expect(queues_used(SHORT) == (ALL & ~QUEUE(1)));
	begin_row("idle for long");
	board->queues[1].free_at_ns = 0;
	expect(queues_used(SHORT) == ALL);
}

TEST(a_reply_retires_the_requests_that_were_lost_before_it)
{
	struct forwarded last;

	open_with(WEIR_POLICY_HASH);
	for (int i = 0; i < 5; i++)
		last = ask(LONG);
	expect(board->queues[last.queue].outstanding == 5);
	answer(last);
	expect(!board->queues[last.queue].outstanding && !board->queues[last.queue].doubt_ns);
}

TEST(every_policy_shuns_a_silent_queue_and_tries_it_again)
{
	for (enum weir_policy policy = 0; policy < WEIR_POLICIES; policy++) {
		struct weir_outlook *outlook;
		struct forwarded lost, retry;
		int tries = 0;

		open_with(policy);
		lost = ask(LONG);
		outlook = &board->queues[lost.queue];
		/* Its first retry went unanswered too. */
		outlook->strikes = 1;
		expect(!(queues_used(SHORT) & QUEUE(lost.queue)));

		outlook->reply_due_ns = 0;
		while ((retry = ask(SHORT)).queue != lost.queue)
			expect(++tries < 4 * TRIES);
		expect(outlook->strikes == 2 && outlook->outstanding == 1);
		answer(retry);
		expect(!outlook->strikes && !outlook->outstanding);
	}
}

TEST(only_a_type_that_gets_replies_leaves_a_silent_group)
{
	for (int pallas = 0; pallas < 2; pallas++) {
		open_with(pallas ? WEIR_POLICY_PALLAS : WEIR_POLICY_AUTO);
		assert_ok(group_add(&fixture.service, "mine", "2,78", "198.18.0.200:7002-7003"));
		for (int i = 0; i < 2; i++)
			board->queues[ask(LONG).queue].strikes = 1;
		expect(ask(LONG).queue < 2);
		expect(ask(ONE_WAY).queue >= 2);
	}
}

TEST(any_type_leaves_queues_that_are_out)
{
	for (enum weir_policy policy = 0; policy < WEIR_POLICIES; policy++) {
		open_with(policy);
		assert_ok(group_add(&fixture.service, "mine", "78", "198.18.0.200:7002-7003"));
		for (int i = 1; i < QUEUES; i++)
			board->queues[i].out_until_ns = UINT64_MAX / 4;
		expect(queues_used(ONE_WAY) == QUEUE(0));
		/* With all of them out, a request still has a chance. */
		board->queues[0].out_until_ns = UINT64_MAX / 4;
		expect(queues_used(SHORT));
	}
}

TEST(a_search_looks_past_a_dead_server_of_many_queues)
{
	const unsigned int queues = 4 * WEIR_OWN_CANDIDATES;

	open_with(WEIR_POLICY_AUTO);
	test_service_open(fixture.service.config, AF_INET, queues);
	for (unsigned int i = 0; i < queues / 4 * 3; i++)
		board->queues[i].out_until_ns = UINT64_MAX / 4;
	for (int i = 0; i < TRIES; i++)
		expect(ask(SHORT).queue >= queues / 4 * 3);
}

TEST(an_unlearned_type_leaves_a_dead_default_group)
{
	open_with(WEIR_POLICY_AUTO);
	split();
	for (int i = 0; i < 2; i++)
		board->queues[ask(LONG).queue].strikes = 1;
	expect(ask(ONE_WAY).queue < 2);
}

TEST(a_one_way_type_is_no_work_and_tests_no_queue)
{
	struct forwarded request;
	unsigned int dead;

	open_with(WEIR_POLICY_AUTO);
	fixture.service.plan.one_way[ONE_WAY] = true;
	publish();
	dead = ask(LONG).queue;
	board->queues[dead].reply_due_ns = 0;
	for (int i = 0; i < TRIES; i++) {
		request = ask(ONE_WAY);
		expect(request.queue != dead && !board->queues[request.queue].outstanding);
	}
	answer(request);
	expect(totals_of(ONE_WAY).surprises == 1);
}

TEST(replies_are_measured_once)
{
	struct weir_type_totals totals;
	struct weir_latencies latencies;
	struct forwarded first, second;

	open_with(WEIR_POLICY_HASH);
	first = ask(LONG);
	second = ask(LONG);
	sleep_ms(10);
	answer(first);
	answer(first);
	answer(second);
	totals = totals_of(LONG);
	assert_ok(map_get(fixture.box->state.latencies,
			  fixture.service.index * WEIR_MAX_TYPES + LONG, &latencies));
	expect(totals.requests == 2 && totals.samples == 2);
	expect(totals.lone_samples == 1 && totals.sure_samples == 1);
	/* The second's wait behind the first is no part of its service time. */
	expect(totals.took_ns == totals.lone_latency_ns + totals.sure_took_ns);
	expect(latencies_percentile_ns(&latencies, 0.5) >= 8 * NS_PER_MS);
}

TEST_MAIN(.before_all = test_service_setup, .after_all = test_service_teardown)
