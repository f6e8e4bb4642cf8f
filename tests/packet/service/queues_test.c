// SPDX-License-Identifier: MIT
/* Which queue a request goes to. */
#include "control/service/groups.h"
#include "control/service/queues.h"
#include "support/test_service.h"

#define QUEUES 6
#define LENGTH 16
#define LAPS   3

/* Sets of queues, as masks. */
#define QUEUE(n)	  (1U << (n))
#define SPAN(first, last) (2 * QUEUE(last) - QUEUE(first))
#define ALL		  SPAN(0, QUEUES - 1)

#define SERVER "198.18.0.200:"
/* The box reads only the id. */
#define FRAME_HEADER "id......"

static void open_raw(struct test_service *shop, unsigned int type_length, enum weir_policy policy)
{
	struct weir_service config =
		raw_service((struct weir_field){ 3, type_length }, (struct weir_field){ 0, 2 });

	config.policy = policy;
	test_service_open(shop, config, AF_INET, QUEUES);
}

static struct order ask(const struct test_service *shop, const struct weir_path *client,
			uint64_t type)
{
	__u8 payload[LENGTH] = { 0 };
	struct order order;

	field_put(payload, shop->service.config.type_at, type);
	order = expect_forwarded(shop, client, payload, sizeof(payload), NULL);
	/* So that all queues are idle again, and only the turn decides. */
	expect_returned(shop, &order, client, payload, sizeof(payload), NULL);
	return order;
}

/* Each lap of requests visits each of the queues once. */
static void expect_turns(const struct test_service *shop, uint64_t type, unsigned int queues)
{
	const struct weir_path client = test_service_client(shop, 1);

	for (int lap = 0; lap < LAPS; lap++) {
		unsigned int seen = 0;

		for (int i = 0; i < __builtin_popcount(queues); i++)
			seen |= QUEUE(ask(shop, &client, type).queue);
		if (seen != queues)
			fail_msg("%s: type %llu went to queues %#x, not %#x", row_name(),
				 (unsigned long long)type, seen, queues);
	}
}

static void expect_no_queue(const struct test_service *shop)
{
	const struct weir_path client = test_service_client(shop, 1);
	const __u8 payload[LENGTH] = { 0 };

	expect_refused(shop, &client, payload, sizeof(payload), REASON(no_queue));
}

static void set_state(struct test_service *shop, unsigned int queues, enum weir_queue_state state)
{
	for (unsigned int i = 0; i < QUEUES; i++) {
		if (!(queues & QUEUE(i)))
			continue;
		shop->service.queues[i].state = state;
		assert_ok(queue_save(&shop->service, i));
	}
	assert_ok(service_publish(&shop->service));
}

static void add_groups(struct test_service *shop)
{
	assert_ok(group_add(&shop->service, "short", "1,2", SERVER "7000-7002"));
	assert_ok(group_add(&shop->service, "long", "255", SERVER "7004"));
}

static void a_type_goes_round_its_group(void **state)
{
	struct test_service *shop = *state;

	open_raw(shop, 1, WEIR_POLICY_AUTO);
	begin_row("no groups");
	expect_turns(shop, 1, ALL);

	begin_row("two groups");
	add_groups(shop);
	expect_turns(shop, 1, SPAN(0, 2));
	expect_turns(shop, 2, SPAN(0, 2));
	expect_turns(shop, 255, QUEUE(4));
	expect_turns(shop, 0, QUEUE(3) | QUEUE(5));

	begin_row("one deleted");
	assert_ok(group_delete(&shop->service, "short"));
	expect_turns(shop, 1, ALL & ~QUEUE(4));
	expect_turns(shop, 255, QUEUE(4));
}

static void groups_take_turns_apart(void **state)
{
	struct weir_path client;
	unsigned int seen = 0;

	open_raw(*state, 1, WEIR_POLICY_AUTO);
	add_groups(*state);
	client = test_service_client(*state, 1);
	begin_row("two types, alternating");
	for (int i = 0; i < 2; i++) {
		seen |= QUEUE(ask(*state, &client, 0).queue);
		ask(*state, &client, 1);
	}
	expect(seen == (QUEUE(3) | QUEUE(5)));
}

static void an_empty_group_falls_back(void **state)
{
	static const struct {
		const char *name;
		unsigned int drained;
		unsigned int of_short, of_long, of_default;
	} rows[] = {
		{ "part of a group", QUEUE(1), QUEUE(0) | QUEUE(2), QUEUE(4), QUEUE(3) | QUEUE(5) },
		{ "a group", QUEUE(4), SPAN(0, 2), QUEUE(3) | QUEUE(5), QUEUE(3) | QUEUE(5) },
		{ "the default group", QUEUE(3) | QUEUE(5), SPAN(0, 2), QUEUE(4),
		  SPAN(0, 2) | QUEUE(4) },
		{ "both", SPAN(3, 5), SPAN(0, 2), SPAN(0, 2), SPAN(0, 2) },
		{ "all but one", ALL & ~QUEUE(4), QUEUE(4), QUEUE(4), QUEUE(4) },
		{ "none again", 0, SPAN(0, 2), QUEUE(4), QUEUE(3) | QUEUE(5) },
	};

	open_raw(*state, 1, WEIR_POLICY_AUTO);
	add_groups(*state);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		begin_row("draining %s", rows[i].name);
		set_state(*state, ALL, WEIR_QUEUE_ACTIVE);
		set_state(*state, rows[i].drained, WEIR_QUEUE_DRAINED);
		expect_turns(*state, 1, rows[i].of_short);
		expect_turns(*state, 255, rows[i].of_long);
		expect_turns(*state, 0, rows[i].of_default);
	}
}

static void a_drained_queue_still_answers(void **state)
{
	const __u8 reply[LENGTH] = { 0 };
	struct weir_path client;
	struct order order;

	open_raw(*state, 1, WEIR_POLICY_AUTO);
	client = test_service_client(*state, 1);
	begin_row("all drained");
	order = ask(*state, &client, 0);
	set_state(*state, ALL, WEIR_QUEUE_DRAINED);
	expect_no_queue(*state);
	expect_returned(*state, &order, &client, reply, sizeof(reply), NULL);
}

static void a_queue_that_cannot_be_used_gets_nothing(void **state)
{
	struct test_service *shop = *state;

	begin_row("none yet");
	test_service_open(shop, memcached_service(), AF_INET, 0);
	expect_no_queue(shop);

	begin_row("deleted, and still in the plan");
	test_service_open(shop, memcached_service(), AF_INET, 1);
	assert_ok(queue_destroy(&shop->service, 0));
	expect_no_queue(shop);

	begin_row("not resolved");
	open_raw(shop, 1, WEIR_POLICY_AUTO);
	shop->service.queues[2].path.ifindex = 0;
	set_state(shop, QUEUE(2), WEIR_QUEUE_ACTIVE);
	expect_turns(shop, 0, ALL & ~QUEUE(2));
}

static void wide_types_count_only_while_named(void **state)
{
	struct test_service *shop = *state;

	open_raw(shop, 8, WEIR_POLICY_AUTO);
	assert_ok(group_add(&shop->service, "a", "191,192,0xffffffffffffffff", SERVER "7000"));
	assert_ok(group_add(&shop->service, "b", "255,0x100000001", SERVER "7001"));
	begin_row("named");
	expect_turns(shop, 191, QUEUE(0));
	expect_turns(shop, 192, QUEUE(0));
	expect_turns(shop, UINT64_MAX, QUEUE(0));
	expect_turns(shop, 255, QUEUE(1));
	expect_turns(shop, 0x100000001, QUEUE(1));
	begin_row("unnamed, though they share low bits or an index with one that is");
	expect_turns(shop, 1, SPAN(2, 5));
	expect_turns(shop, 193, SPAN(2, 5));
	expect_turns(shop, 256 + 191, SPAN(2, 5));
	expect_turns(shop, UINT32_MAX, SPAN(2, 5));

	begin_row("an index that has been reused");
	assert_ok(group_delete(&shop->service, "a"));
	assert_ok(group_add(&shop->service, "c", "1000", SERVER "7005"));
	expect_turns(shop, 1000, QUEUE(5));
	expect_turns(shop, 192, QUEUE(0) | SPAN(2, 4));
}

static void memcached_types_find_their_groups(void **state)
{
	static const struct {
		const char *request;
		unsigned int queue;
	} rows[] = {
		{ FRAME_HEADER "get k\r\n", 0 },
		{ FRAME_HEADER "mg k q\r\n", 0 },
		{ FRAME_HEADER "get a b\r\n", 2 },
		{ FRAME_HEADER "set k 0 0 1\r\nv\r\n", 1 },
		{ FRAME_HEADER "set k 0 0 1 noreply\r\nv\r\n", 1 },
		{ FRAME_HEADER "version\r\n", 2 },
	};
	struct test_service *shop = *state;

	test_service_open(shop, memcached_service(), AF_INET6, 3);
	assert_ok(group_add(&shop->service, "reads", "get:s", "[fd57::c8]:7000"));
	assert_ok(group_add(&shop->service, "writes", "set", "[fd57::c8]:7001"));
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		/* One client's requests would all follow its writes. */
		const struct weir_path client = test_service_client(shop, 1 + i);
		const char *request = rows[i].request;
		struct order order;

		begin_row("row %zu", i);
		order = expect_forwarded(shop, &client, request, strlen(request), NULL);
		expect(order.queue == rows[i].queue);
	}
}

static void hashing_follows_the_flow_and_not_the_type(void **state)
{
	const unsigned int flows = 240;

	open_raw(*state, 1, WEIR_POLICY_HASH);
	add_groups(*state);
	set_state(*state, QUEUE(5), WEIR_QUEUE_DRAINED);
	for (int by_port = 0; by_port <= 1; by_port++) {
		unsigned int counts[QUEUES] = { 0 };

		begin_row("flows that differ in their %s", by_port ? "port" : "address");
		for (unsigned int flow = 1; flow <= flows; flow++) {
			struct weir_path client = test_service_client(*state, by_port ? 1 : flow);
			unsigned int queue;

			client.peer.port = 50000 + by_port * flow;
			queue = ask(*state, &client, 1).queue;
			expect(ask(*state, &client, 255).queue == queue);
			counts[queue]++;
		}
		expect(!counts[5]);
		for (unsigned int queue = 0; queue < 5; queue++)
			expect(counts[queue] > flows / 5 / 2);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_type_goes_round_its_group),
		cmocka_unit_test(groups_take_turns_apart),
		cmocka_unit_test(an_empty_group_falls_back),
		cmocka_unit_test(a_drained_queue_still_answers),
		cmocka_unit_test(a_queue_that_cannot_be_used_gets_nothing),
		cmocka_unit_test(wide_types_count_only_while_named),
		cmocka_unit_test(memcached_types_find_their_groups),
		cmocka_unit_test(hashing_follows_the_flow_and_not_the_type),
	};

	return cmocka_run_group_tests(tests, test_service_setup, test_service_teardown);
}
