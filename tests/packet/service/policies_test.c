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
#define LENGTH	  8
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

static void open_with(struct test_service *shop, enum weir_policy policy)
{
	struct weir_service config =
		raw_service((struct weir_field){ 2, 1 }, (struct weir_field){ 0, 2 });

	config.policy = policy;
	test_service_open(shop, config, AF_INET, QUEUES);
	shop->service.plan.costs[SHORT] = (struct weir_cost){ SHORT_NS, NS_PER_S };
	shop->service.plan.costs[UNGROUPED] = shop->service.plan.costs[LONG] =
		(struct weir_cost){ LONG_NS, NS_PER_S };
	assert_ok(service_publish(&shop->service));
	board = board ?:
			mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED,
			     shop->box->state.board, 0);
	assert_ptr_not_equal(board, MAP_FAILED);
	begin_row("policy %d", policy);
}

/* Queues 0 and 1 for the short type, and the others for the long one. */
static void split(struct test_service *shop)
{
	static const struct regrouping halves = {
		.pool = { .groups = { WEIR_DEFAULT_GROUP, WEIR_MAX_GROUPS - 1 }, .group_count = 2 },
		.indexes = { SHORT, LONG },
		.best = { 2, { 1, 1 }, { 2, 2 } },
	};

	regroup_adopt(&halves, &shop->service.plan);
	memset(shop->service.plan.queue_group, WEIR_DEFAULT_GROUP, QUEUES);
	memset(shop->service.plan.queue_group, shop->service.plan.type_group[SHORT], 2);
	assert_ok(service_publish(&shop->service));
}

static struct order ask(const struct test_service *shop, __u8 type)
{
	const struct weir_path client = test_service_client(shop, 1);
	const __u8 payload[LENGTH] = { [2] = type };

	return expect_forwarded(shop, &client, payload, LENGTH, NULL);
}

static void answer(const struct test_service *shop, const struct order *order)
{
	const struct weir_path client = test_service_client(shop, 1);
	const __u8 payload[LENGTH] = { 0 };

	expect_returned(shop, order, &client, payload, LENGTH, NULL);
}

/* The queues that get some of many requests, each answered at once. */
static unsigned int queues_used(const struct test_service *shop, __u8 type)
{
	unsigned int used = 0;

	for (int i = 0; i < TRIES; i++) {
		struct order order = ask(shop, type);

		answer(shop, &order);
		used |= QUEUE(order.queue);
	}
	return used;
}

static void auto_takes_the_least_work(void **state)
{
	unsigned int busy = 0, lightest;

	open_with(*state, WEIR_POLICY_AUTO);
	for (int i = 0; i < QUEUES - 1; i++)
		busy |= QUEUE(ask(*state, LONG).queue);
	expect(queues_used(*state, SHORT) == (ALL & ~busy));
	lightest = ask(*state, SHORT).queue;
	expect(ask(*state, SHORT).queue == lightest);
}

static void short_requests_borrow_idle_cores_and_long_ones_never(void **state)
{
	unsigned int used = 0;

	open_with(*state, WEIR_POLICY_AUTO);
	split(*state);
	expect(queues_used(*state, SHORT) == (QUEUE(0) | QUEUE(1)));
	for (int i = 0; i < 3; i++)
		used |= QUEUE(ask(*state, SHORT).queue);
	expect(__builtin_popcount(used) == 3 && (used & 3) == 3);

	open_with(*state, WEIR_POLICY_AUTO);
	split(*state);
	for (int i = 0; i < 4; i++)
		expect(ask(*state, i % 2 ? LONG : UNGROUPED).queue >= 2);
	for (int i = 0; i < 4; i++)
		expect(ask(*state, SHORT).queue < 2);
}

static bool keep_choice(void *choice, const struct weir_trace_event *event)
{
	*(enum weir_choice *)choice = event->request.choice;
	return true;
}

static void a_trace_says_which_search_found_the_queue(void **state)
{
	static const enum weir_choice reasons[] = { WEIR_CHOICE_IDLE, WEIR_CHOICE_IDLE,
						    WEIR_CHOICE_BORROWED, WEIR_CHOICE_BORROWED,
						    WEIR_CHOICE_LEAST_WORK };
	const struct test_service *shop = *state;
	scoped_tracer tracer = { 0 };
	enum weir_choice choice;

	open_with(*state, WEIR_POLICY_AUTO);
	split(*state);
	assert_ok(tracer_start(&tracer, &shop->box->state, &(struct trace_filter){ 0 }, keep_choice,
			       &choice));
	for (size_t i = 0; i < ARRAY_SIZE(reasons); i++) {
		choice = WEIR_CHOICE_NONE;
		ask(shop, SHORT);
		assert_ok(tracer_read(&tracer, 0));
		assert_int_equal(choice, reasons[i]);
	}
}

static void pallas_goes_round_whatever_the_work(void **state)
{
	open_with(*state, WEIR_POLICY_PALLAS);
	split(*state);
	ask(*state, LONG);
	expect(queues_used(*state, LONG) == (QUEUE(2) | QUEUE(3)));
}

static void jsq2_never_takes_the_longest_queue(void **state)
{
	unsigned int busy;

	open_with(*state, WEIR_POLICY_JSQ2);
	split(*state);
	busy = ask(*state, LONG).queue;
	expect(queues_used(*state, SHORT) == (ALL & ~QUEUE(busy)));
}

static void a_slow_core_is_the_last_choice(void **state)
{
	open_with(*state, WEIR_POLICY_AUTO);
	board->queues[1] = (struct weir_outlook){ .slowness = 16, .free_at_ns = UINT64_MAX / 4 };
	expect(queues_used(*state, SHORT) == (ALL & ~QUEUE(1)));
	begin_row("idle for long");
	board->queues[1].free_at_ns = 0;
	expect(queues_used(*state, SHORT) == ALL);
}

static void a_reply_retires_the_requests_that_were_lost_before_it(void **state)
{
	struct order last;

	open_with(*state, WEIR_POLICY_HASH);
	for (int i = 0; i < 5; i++)
		last = ask(*state, LONG);
	expect(board->queues[last.queue].outstanding == 5);
	answer(*state, &last);
	expect(!board->queues[last.queue].outstanding && !board->queues[last.queue].doubt_ns);
}

static void every_policy_shuns_a_silent_queue_and_tries_it_again(void **state)
{
	for (enum weir_policy policy = 0; policy < WEIR_POLICIES; policy++) {
		struct weir_outlook *outlook;
		struct order lost, retry;
		int tries = 0;

		open_with(*state, policy);
		lost = ask(*state, LONG);
		outlook = &board->queues[lost.queue];
		/* Its first retry went unanswered too. */
		outlook->strikes = 1;
		expect(!(queues_used(*state, SHORT) & QUEUE(lost.queue)));

		outlook->reply_due_ns = 0;
		while ((retry = ask(*state, SHORT)).queue != lost.queue)
			expect(++tries < 4 * TRIES);
		expect(outlook->strikes == 2 && outlook->outstanding == 1);
		answer(*state, &retry);
		expect(!outlook->strikes && !outlook->outstanding);
	}
}

static void only_a_type_that_gets_replies_leaves_a_silent_group(void **state)
{
	struct test_service *shop = *state;

	for (int pallas = 0; pallas < 2; pallas++) {
		open_with(shop, pallas ? WEIR_POLICY_PALLAS : WEIR_POLICY_AUTO);
		assert_ok(group_add(&shop->service, "mine", "2,78", "198.18.0.200:7002-7003"));
		for (int i = 0; i < 2; i++)
			board->queues[ask(shop, LONG).queue].strikes = 1;
		expect(ask(shop, LONG).queue < 2);
		expect(ask(shop, ONE_WAY).queue >= 2);
	}
}

static void any_type_leaves_queues_that_are_out(void **state)
{
	struct test_service *shop = *state;

	for (enum weir_policy policy = 0; policy < WEIR_POLICIES; policy++) {
		open_with(shop, policy);
		assert_ok(group_add(&shop->service, "mine", "78", "198.18.0.200:7002-7003"));
		for (int i = 1; i < QUEUES; i++)
			board->queues[i].out_until_ns = UINT64_MAX / 4;
		expect(queues_used(shop, ONE_WAY) == QUEUE(0));
		/* With all of them out, a request still has a chance. */
		board->queues[0].out_until_ns = UINT64_MAX / 4;
		expect(queues_used(shop, SHORT));
	}
}

static void a_search_looks_past_a_dead_server_of_many_queues(void **state)
{
	const unsigned int queues = 4 * WEIR_OWN_CANDIDATES;
	struct test_service *shop = *state;

	open_with(shop, WEIR_POLICY_AUTO);
	test_service_open(shop, shop->service.config, AF_INET, queues);
	for (unsigned int i = 0; i < queues / 4 * 3; i++)
		board->queues[i].out_until_ns = UINT64_MAX / 4;
	for (int i = 0; i < TRIES; i++)
		expect(ask(shop, SHORT).queue >= queues / 4 * 3);
}

static void an_unlearned_type_leaves_a_dead_default_group(void **state)
{
	open_with(*state, WEIR_POLICY_AUTO);
	split(*state);
	for (int i = 0; i < 2; i++)
		board->queues[ask(*state, LONG).queue].strikes = 1;
	expect(ask(*state, ONE_WAY).queue < 2);
}

static void a_one_way_type_is_no_work_and_tests_no_queue(void **state)
{
	struct weir_service_totals totals;
	struct test_service *shop = *state;
	struct order order;
	unsigned int dead;

	open_with(shop, WEIR_POLICY_AUTO);
	shop->service.plan.one_way[ONE_WAY] = true;
	assert_ok(service_publish(&shop->service));
	dead = ask(shop, LONG).queue;
	board->queues[dead].reply_due_ns = 0;
	for (int i = 0; i < TRIES; i++) {
		order = ask(shop, ONE_WAY);
		expect(order.queue != dead && !board->queues[order.queue].outstanding);
	}
	answer(shop, &order);
	assert_ok(map_get(shop->box->state.totals, shop->service.index, &totals));
	expect(totals.types[ONE_WAY].surprises == 1);
}

static void replies_are_measured_once(void **state)
{
	const struct test_service *shop = *state;
	struct weir_service_totals totals;
	struct weir_latencies latencies;
	struct order first, second;

	open_with(*state, WEIR_POLICY_HASH);
	first = ask(shop, LONG);
	second = ask(shop, LONG);
	sleep_ms(10);
	answer(shop, &first);
	answer(shop, &first);
	answer(shop, &second);
	assert_ok(map_get(shop->box->state.totals, shop->service.index, &totals));
	assert_ok(map_get(shop->box->state.latencies, shop->service.index * WEIR_MAX_TYPES + LONG,
			  &latencies));
	expect(totals.types[LONG].requests == 2 && totals.types[LONG].samples == 2);
	expect(totals.types[LONG].lone_samples == 1 && totals.types[LONG].sure_samples == 1);
	/* The second's wait behind the first is no part of its service time. */
	expect(totals.types[LONG].took_ns ==
	       totals.types[LONG].lone_latency_ns + totals.types[LONG].sure_took_ns);
	expect(latencies_percentile_ns(&latencies, 0.5) >= 8 * NS_PER_MS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(auto_takes_the_least_work),
		cmocka_unit_test(short_requests_borrow_idle_cores_and_long_ones_never),
		cmocka_unit_test(a_trace_says_which_search_found_the_queue),
		cmocka_unit_test(pallas_goes_round_whatever_the_work),
		cmocka_unit_test(jsq2_never_takes_the_longest_queue),
		cmocka_unit_test(a_slow_core_is_the_last_choice),
		cmocka_unit_test(a_reply_retires_the_requests_that_were_lost_before_it),
		cmocka_unit_test(every_policy_shuns_a_silent_queue_and_tries_it_again),
		cmocka_unit_test(only_a_type_that_gets_replies_leaves_a_silent_group),
		cmocka_unit_test(any_type_leaves_queues_that_are_out),
		cmocka_unit_test(a_search_looks_past_a_dead_server_of_many_queues),
		cmocka_unit_test(an_unlearned_type_leaves_a_dead_default_group),
		cmocka_unit_test(a_one_way_type_is_no_work_and_tests_no_queue),
		cmocka_unit_test(replies_are_measured_once),
	};

	return cmocka_run_group_tests(tests, test_service_setup, test_service_teardown);
}
