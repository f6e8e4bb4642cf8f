// SPDX-License-Identifier: MIT
/* Which queue a request goes to. */
#include "control/service/groups.h"
#include "control/service/queues.h"
#include "support/test_service.h"

#define QUEUES 6
#define LAPS   3

/* Sets of queues, as masks. */
#define QUEUE(n)	  (1U << (n))
#define SPAN(first, last) (2 * QUEUE(last) - QUEUE(first))
#define ALL		  SPAN(0, QUEUES - 1)

#define SERVER "198.18.0.200:"
/* The box reads only the id. */
#define FRAME_HEADER "id......"

static void open_raw(unsigned int type_length, enum weir_policy policy)
{
	struct weir_service config =
		raw_service((struct weir_field){ 3, type_length }, (struct weir_field){ 0, 2 });

	config.policy = policy;
	test_service_open(config, AF_INET, QUEUES);
}

/*
 * Each lap visits each of the queues once. Requests are answered at once, so only the turn decides.
 */
static void expect_turns(uint64_t type, unsigned int queues)
{
	for (int lap = 0; lap < LAPS; lap++) {
		unsigned int seen = 0;

		for (int i = 0; i < __builtin_popcount(queues); i++)
			seen |= QUEUE(answer(ask(type)));
		if (seen != queues)
			fail_msg("%s: type %llu went to queues %#x, not %#x", row_name(),
				 (unsigned long long)type, seen, queues);
	}
}

static void expect_no_queue(void)
{
	expect_refused(client_path(1), short_payload(0, 0), SHORT_LENGTH, REASON(no_queue));
}

static void set_state(unsigned int queues, enum weir_queue_state state)
{
	for (unsigned int i = 0; i < QUEUES; i++) {
		if (!(queues & QUEUE(i)))
			continue;
		fixture.service.queues[i].state = state;
		assert_ok(queue_save(&fixture.service, i));
	}
	publish();
}

static void add_groups(void)
{
	assert_ok(group_add(&fixture.service, "short", "1,2", SERVER "7000-7002"));
	assert_ok(group_add(&fixture.service, "long", "255", SERVER "7004"));
}

TEST(a_type_goes_round_its_group)
{
	open_raw(1, WEIR_POLICY_AUTO);
	begin_row("no groups");
	expect_turns(1, ALL);

	begin_row("two groups");
	add_groups();
	expect_turns(1, SPAN(0, 2));
	expect_turns(2, SPAN(0, 2));
	expect_turns(255, QUEUE(4));
	expect_turns(0, QUEUE(3) | QUEUE(5));

	begin_row("one deleted");
	assert_ok(group_delete(&fixture.service, "short"));
	expect_turns(1, ALL & ~QUEUE(4));
	expect_turns(255, QUEUE(4));
}

TEST(groups_take_turns_apart)
{
	unsigned int seen = 0;

	open_raw(1, WEIR_POLICY_AUTO);
	add_groups();
	begin_row("two types, alternating");
	for (int i = 0; i < 2; i++) {
		seen |= QUEUE(answer(ask(0)));
		answer(ask(1));
	}
	expect(seen == (QUEUE(3) | QUEUE(5)));
}

TEST(an_empty_group_falls_back)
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

	open_raw(1, WEIR_POLICY_AUTO);
	add_groups();
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		begin_row("draining %s", rows[i].name);
		set_state(ALL, WEIR_QUEUE_ACTIVE);
		set_state(rows[i].drained, WEIR_QUEUE_DRAINED);
		expect_turns(1, rows[i].of_short);
		expect_turns(255, rows[i].of_long);
		expect_turns(0, rows[i].of_default);
	}
}

TEST(a_drained_queue_still_answers)
{
	struct forwarded request;

	open_raw(1, WEIR_POLICY_AUTO);
	begin_row("all drained");
	request = ask(0);
	answer(request);
	set_state(ALL, WEIR_QUEUE_DRAINED);
	expect_no_queue();
	answer(request);
}

TEST(a_queue_that_cannot_be_used_gets_nothing)
{
	begin_row("none yet");
	test_service_open(memcached_service(), AF_INET, 0);
	expect_no_queue();

	begin_row("deleted, and still in the plan");
	test_service_open(memcached_service(), AF_INET, 1);
	queue_destroy(0);
	expect_no_queue();

	begin_row("not resolved");
	open_raw(1, WEIR_POLICY_AUTO);
	fixture.service.queues[2].path.ifindex = 0;
	set_state(QUEUE(2), WEIR_QUEUE_ACTIVE);
	expect_turns(0, ALL & ~QUEUE(2));
}

TEST(wide_types_count_only_while_named)
{
	open_raw(8, WEIR_POLICY_AUTO);
	assert_ok(group_add(&fixture.service, "a", "191,192,0xffffffffffffffff", SERVER "7000"));
	assert_ok(group_add(&fixture.service, "b", "255,0x100000001", SERVER "7001"));
	begin_row("named");
	expect_turns(191, QUEUE(0));
	expect_turns(192, QUEUE(0));
	expect_turns(UINT64_MAX, QUEUE(0));
	expect_turns(255, QUEUE(1));
	expect_turns(0x100000001, QUEUE(1));
	begin_row("unnamed, though they share low bits or an index with one that is");
	expect_turns(1, SPAN(2, 5));
	expect_turns(193, SPAN(2, 5));
	expect_turns(256 + 191, SPAN(2, 5));
	expect_turns(UINT32_MAX, SPAN(2, 5));

	begin_row("an index that has been reused");
	assert_ok(group_delete(&fixture.service, "a"));
	assert_ok(group_add(&fixture.service, "c", "1000", SERVER "7005"));
	expect_turns(1000, QUEUE(5));
	expect_turns(192, QUEUE(0) | SPAN(2, 4));
}

TEST(memcached_types_find_their_groups)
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

	test_service_open(memcached_service(), AF_INET6, 3);
	assert_ok(group_add(&fixture.service, "reads", "get:s", "[fd57::c8]:7000"));
	assert_ok(group_add(&fixture.service, "writes", "set", "[fd57::c8]:7001"));
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		/* One client's requests would all follow its writes. */
		const struct weir_path client = client_path(1 + i);
		const char *request = rows[i].request;

		begin_row("row %zu", i);
		expect(expect_forwarded(&client, request, strlen(request), NULL).queue ==
		       rows[i].queue);
	}
}

TEST(hashing_follows_the_flow_and_not_the_type)
{
	const unsigned int flows = 240;

	open_raw(1, WEIR_POLICY_HASH);
	add_groups();
	set_state(QUEUE(5), WEIR_QUEUE_DRAINED);
	for (int by_port = 0; by_port <= 1; by_port++) {
		unsigned int counts[QUEUES] = { 0 };

		begin_row("flows that differ in their %s", by_port ? "port" : "address");
		for (unsigned int flow = 1; flow <= flows; flow++) {
			struct weir_path client = client_path(by_port ? 1 : flow);
			unsigned int queue;

			client.peer.port = 50000 + by_port * flow;
			queue = answer(ask_from(client, 1));
			expect(answer(ask_from(client, 255)) == queue);
			counts[queue]++;
		}
		expect(!counts[5]);
		for (unsigned int queue = 0; queue < 5; queue++)
			expect(counts[queue] > flows / 5 / 2);
	}
}

TEST_MAIN(.before_all = test_service_setup, .after_all = test_service_teardown)
