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

static struct replan adapter;
static uint64_t now;

static void add_requests(struct weir_type_totals *totals, unsigned int count, __u64 each_ns)
{
	totals->requests += count;
	totals->samples += count;
	totals->took_ns += count * each_ns;
}

static void look(struct test_service *shop)
{
	now += ADAPT_INTERVAL_NS;
	assert_ok(replan_run(&adapter, &shop->box->state, now));
	assert_ok(service_load(&shop->service, &shop->box->state, 0));
}

static void start(struct test_service *shop, enum weir_policy policy)
{
	struct weir_service config =
		raw_service((struct weir_field){ 0, 2 }, (struct weir_field){ 2, 4 });

	replan_free(&adapter);
	adapter = (struct replan){ 0 };
	now = NS_PER_S;
	config.policy = policy;
	test_service_open(shop, config, AF_INET, QUEUES);
	look(shop);
}

/* The mix is one that groups help. */
static void begin_search(struct test_service *shop)
{
	static struct weir_service_totals totals;

	start(shop, WEIR_POLICY_AUTO);
	totals = (struct weir_service_totals){ 0 };
	add_requests(&totals.types[SHORT], 10, 5000);
	add_requests(&totals.types[LONG], 10, 500000);
	assert_ok(map_set(shop->box->state.totals, 0, &totals));
	look(shop);
	assert_non_null(adapter.searches[0]);
	assert_int_equal(shop->service.plan.costs[LONG].mean_ns, 500000);
	assert_int_equal(shop->service.plan.type_group[SHORT], WEIR_DEFAULT_GROUP);
}

static void end_search(struct test_service *shop)
{
	for (int ms = 0; !search_is_done(adapter.searches[0]); ms++) {
		assert_in_range(ms, 0, PATIENCE_MS);
		sleep_ms(1);
	}
	assert_int_equal(search_result(adapter.searches[0]), 1);
	look(shop);
}

static const char *group_of_short(const struct test_service *shop)
{
	const struct weir_plan *plan = &shop->service.plan;

	return plan->groups[plan->type_group[SHORT]].name;
}

static void the_answer_is_taken_with_no_further_traffic(void **state)
{
	begin_search(*state);
	end_search(*state);
	assert_string_equal(group_of_short(*state), "learned:1");
	assert_null(adapter.searches[0]);
}

static void a_group_that_is_added_meanwhile_stays(void **state)
{
	struct test_service *shop = *state;

	begin_search(shop);
	assert_ok(group_add(&shop->service, "mine", "1", "198.18.0.200:7000"));
	end_search(shop);
	assert_string_equal(group_of_short(shop), "mine");
	assert_int_equal(shop->service.plan.groups[shop->service.plan.type_group[SHORT]].count, 1);
}

static void a_successor_does_not_get_the_answer(void **state)
{
	struct test_service *shop = *state;

	begin_search(shop);
	test_service_open(shop, memcached_service(), AF_INET, QUEUES);
	look(shop);
	end_search(shop);
	assert_string_equal(group_of_short(shop), "default");
	assert_null(adapter.searches[0]);
}

static void a_deleted_services_search_is_freed(void **state)
{
	struct test_service *shop = *state;

	begin_search(shop);
	assert_ok(service_delete(&shop->service));
	shop->family = 0;
	end_search(shop);
	assert_null(adapter.searches[0]);
}

static void ask(struct test_service *shop, uint64_t value)
{
	const struct weir_path client = test_service_client(shop, 1);
	__u8 payload[8] = { 0 };
	struct order order;

	field_put(payload, shop->service.config.type_at, value);
	order = expect_forwarded(shop, &client, payload, sizeof(payload), NULL);
	expect_returned(shop, &order, &client, payload, sizeof(payload), NULL);
	look(shop);
}

static unsigned int index_of(const struct test_service *shop, uint64_t value)
{
	return weir_raw_type(&shop->service.plan, value, 2);
}

static __u64 served(const struct test_service *shop, unsigned int type)
{
	static struct weir_service_totals totals;
	__u64 count = 0;

	for (unsigned int queue = 0; queue < QUEUES; queue++)
		count += test_service_served(shop, queue).requests[type];
	assert_ok(map_get(shop->box->state.totals, 0, &totals));
	assert_int_equal(totals.types[type].requests, count);
	return count;
}

static void only_a_long_idle_wide_type_makes_room_for_a_new_one(void **state)
{
	const uint64_t named = FIRST_VALUE, idle = FIRST_VALUE + 1, newcomer = 5000;
	struct test_service *shop = *state;
	unsigned int index;
	__u64 others;

	start(shop, WEIR_POLICY_HASH);
	begin_row("filling");
	assert_ok(group_add(&shop->service, "mine", "1000", "198.18.0.200:7000"));
	for (unsigned int i = 0; i < 5 * LEARNED_TYPES; i++)
		ask(shop, FIRST_VALUE + i / 5);
	index = index_of(shop, idle);
	expect(shop->service.plan.costs[index].mean_ns && served(shop, index) == 4);
	ask(shop, newcomer);
	expect(index_of(shop, newcomer) == WEIR_OTHER_TYPE);

	begin_row("idle, while no other needs its place");
	now += 61 * NS_PER_S;
	for (unsigned int i = 2; i < LEARNED_TYPES; i++)
		ask(shop, FIRST_VALUE + i);
	expect(index_of(shop, idle) == index);

	begin_row("replaced");
	others = served(shop, WEIR_OTHER_TYPE);
	ask(shop, newcomer);
	expect(index_of(shop, newcomer) == index && index_of(shop, idle) == WEIR_OTHER_TYPE);
	expect(served(shop, WEIR_OTHER_TYPE) == others + 1 + 4);
	ask(shop, newcomer);
	expect(!shop->service.plan.costs[index].mean_ns && served(shop, index) == 1);

	begin_row("a group names the only other that is idle");
	ask(shop, idle);
	expect(index_of(shop, idle) == WEIR_OTHER_TYPE && index_of(shop, named) != WEIR_OTHER_TYPE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_answer_is_taken_with_no_further_traffic),
		cmocka_unit_test(a_group_that_is_added_meanwhile_stays),
		cmocka_unit_test(a_successor_does_not_get_the_answer),
		cmocka_unit_test(a_deleted_services_search_is_freed),
		cmocka_unit_test(only_a_long_idle_wide_type_makes_room_for_a_new_one),
	};

	return cmocka_run_group_tests(tests, test_service_setup, test_service_teardown);
}
