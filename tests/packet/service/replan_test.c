// SPDX-License-Identifier: MIT
/* The controller's learning on the real maps, by a made-up clock. */
#include "control/service/groups.h"
#include "control/service/replan.h"
#include "control/service/search.h"
#include "control/state/map.h"
#include "pick.h"
#include "support/test_service.h"

#define QUEUES	    8
#define SHORT	    1
#define LONG	    2
#define PATIENCE_MS 60000

#define LEARNED_TYPES 47
#define FIRST_VALUE   1000

static struct replan replan;
static uint64_t now;

static void add_requests(struct weir_type_totals *totals, unsigned int count, __u64 each_ns)
{
	totals->requests += count;
	totals->samples += count;
	totals->took_ns += count * each_ns;
}

static void look(void)
{
	now += ADAPT_INTERVAL_NS;
	assert_ok(replan_run(&replan, &fixture.box->state, now));
	assert_ok(service_load(&fixture.service, &fixture.box->state, 0));
}

static void start(enum weir_policy policy)
{
	struct weir_service config =
		raw_service((struct weir_field){ 0, 2 }, (struct weir_field){ 2, 4 });

	replan_free(&replan);
	replan = (struct replan){ 0 };
	now = NS_PER_S;
	config.policy = policy;
	test_service_open(config, AF_INET, QUEUES);
	look();
}

/* The mix is one that groups help. */
static void begin_search(void)
{
	static struct weir_service_totals totals;

	start(WEIR_POLICY_AUTO);
	totals = (struct weir_service_totals){ 0 };
	add_requests(&totals.types[SHORT], 10, 5000);
	add_requests(&totals.types[LONG], 10, 500000);
	assert_ok(map_set(fixture.box->state.totals, 0, &totals));
	look();
	assert_non_null(replan.searches[0]);
	assert_int_equal(fixture.service.plan.costs[LONG].mean_ns, 500000);
	assert_int_equal(fixture.service.plan.type_group[SHORT], WEIR_DEFAULT_GROUP);
}

static void end_search(void)
{
	for (int ms = 0; !search_is_done(replan.searches[0]); ms++) {
		assert_in_range(ms, 0, PATIENCE_MS);
		sleep_ms(1);
	}
	assert_int_equal(search_result(replan.searches[0]), 1);
	look();
}

static const char *group_of_short(void)
{
	const struct weir_plan *plan = &fixture.service.plan;

	return plan->groups[plan->type_group[SHORT]].name;
}

TEST(the_answer_is_taken_with_no_further_traffic)
{
	begin_search();
	end_search();
	assert_string_equal(group_of_short(), "learned:1");
	assert_null(replan.searches[0]);
}

TEST(a_group_that_is_added_meanwhile_stays)
{
	begin_search();
	assert_ok(group_add(&fixture.service, "mine", "1", "198.18.0.200:7000"));
	end_search();
	assert_string_equal(group_of_short(), "mine");
	assert_int_equal(fixture.service.plan.groups[fixture.service.plan.type_group[SHORT]].count,
			 1);
}

TEST(a_successor_does_not_get_the_answer)
{
	begin_search();
	test_service_open(memcached_service(), AF_INET, QUEUES);
	look();
	end_search();
	assert_string_equal(group_of_short(), "default");
	assert_null(replan.searches[0]);
}

TEST(a_deleted_services_search_is_freed)
{
	begin_search();
	assert_ok(service_delete(&fixture.service));
	fixture.family = 0;
	end_search();
	assert_null(replan.searches[0]);
}

static void serve(uint64_t value)
{
	answer(ask(value));
	look();
}

static unsigned int index_of(uint64_t value)
{
	return weir_raw_type(&fixture.service.plan, value, 2);
}

static __u64 served(unsigned int type)
{
	__u64 count = 0;

	for (unsigned int queue = 0; queue < QUEUES; queue++)
		count += served_by(queue).requests[type];
	assert_int_equal(totals_of(type).requests, count);
	return count;
}

TEST(only_a_long_idle_wide_type_makes_room_for_a_new_one)
{
	const uint64_t named = FIRST_VALUE, idle = FIRST_VALUE + 1, fresh = 5000;
	unsigned int index;
	__u64 others;

	start(WEIR_POLICY_HASH);
	begin_row("filling");
	assert_ok(group_add(&fixture.service, "mine", "1000", "198.18.0.200:7000"));
	for (unsigned int i = 0; i < 5 * LEARNED_TYPES; i++)
		serve(FIRST_VALUE + i / 5);
	index = index_of(idle);
	expect(fixture.service.plan.costs[index].mean_ns && served(index) == 4);
	serve(fresh);
	expect(index_of(fresh) == WEIR_OTHER_TYPE);

	begin_row("idle, while no other needs its place");
	now += 61 * NS_PER_S;
	for (unsigned int i = 2; i < LEARNED_TYPES; i++)
		serve(FIRST_VALUE + i);
	expect(index_of(idle) == index);

	begin_row("replaced");
	others = served(WEIR_OTHER_TYPE);
	serve(fresh);
	expect(index_of(fresh) == index && index_of(idle) == WEIR_OTHER_TYPE);
	expect(served(WEIR_OTHER_TYPE) == others + 1 + 4);
	serve(fresh);
	expect(!fixture.service.plan.costs[index].mean_ns && served(index) == 1);

	begin_row("a group names the only other that is idle");
	serve(idle);
	expect(index_of(idle) == WEIR_OTHER_TYPE && index_of(named) != WEIR_OTHER_TYPE);
}

TEST_MAIN(.before_all = test_service_setup, .after_all = test_service_teardown)
