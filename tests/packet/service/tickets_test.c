// SPDX-License-Identifier: MIT
/* The request tables, which lead each reply back to its client. */
#include "control/service/queues.h"
#include "control/state/map.h"
#include "support/test_service.h"

#define LENGTH	  16
#define CLIENT_ID 0x5a
#define FOREVER	  UINT64_MAX
#define EXPIRED	  0

static const struct weir_field type_at = { 0, 1 };
static struct order orders[WEIR_TABLE_SIZE];

static void open_with_ids(struct test_service *shop, unsigned int id_length, unsigned int queues)
{
	test_service_open(shop, raw_service(type_at, (struct weir_field){ 1, id_length }), AF_INET,
			  queues);
}

static const __u8 *message(const struct test_service *shop, uint64_t id)
{
	static __u8 payload[LENGTH];

	memset(payload, 0, sizeof(payload));
	field_put(payload, shop->service.config.id_at, id);
	return payload;
}

/* All clients use the same id. */
static struct order ask(const struct test_service *shop, unsigned int host)
{
	const struct weir_path client = test_service_client(shop, host);

	return expect_forwarded(shop, &client, message(shop, CLIENT_ID), LENGTH, NULL);
}

static void answer(const struct test_service *shop, const struct order *order, unsigned int host)
{
	const struct weir_path client = test_service_client(shop, host);

	expect_returned(shop, order, &client, message(shop, CLIENT_ID), LENGTH, NULL);
}

static void expect_unknown(const struct test_service *shop, struct order order)
{
	expect_refused(shop, &order.path, message(shop, order.id), LENGTH, REASON(unknown_reply));
}

static void expect_full(const struct test_service *shop)
{
	const struct weir_path client = test_service_client(shop, 1);

	expect_refused(shop, &client, message(shop, CLIENT_ID), LENGTH, REASON(table_full));
}

static void set_next_ticket(const struct test_service *shop, __u32 ticket)
{
	struct weir_load load = test_service_load(shop, 0);

	load.next_ticket = ticket;
	assert_ok(map_set_locked(shop->box->state.loads, 0, &load));
}

static unsigned int waiting(const struct test_service *shop)
{
	const struct weir_request *requests = test_service_read_table(shop, 0);
	unsigned int count = 0;

	for (size_t i = 0; i < WEIR_TABLE_SIZE; i++)
		count += requests[i].state == WEIR_REQUEST_WAITING;
	return count;
}

static void clients_may_share_an_id(void **state)
{
	struct weir_path neighbour;

	open_with_ids(*state, 2, 1);
	begin_row("three clients, answered out of order");
	neighbour = test_service_client(*state, 1);
	neighbour.peer.port++;
	orders[0] = ask(*state, 1);
	orders[1] = ask(*state, 2);
	orders[2] = expect_forwarded(*state, &neighbour, message(*state, CLIENT_ID), LENGTH, NULL);
	answer(*state, &orders[1], 2);
	expect_returned(*state, &orders[2], &neighbour, message(*state, CLIENT_ID), LENGTH, NULL);
	answer(*state, &orders[0], 1);
}

static void the_first_of_several_replies_retires_the_work(void **state)
{
	open_with_ids(*state, 2, 1);
	orders[0] = ask(*state, 1);
	orders[1] = ask(*state, 2);
	expect(waiting(*state) == 2);
	for (int i = 0; i < 3; i++) {
		begin_row("reply %d", i);
		answer(*state, &orders[0], 1);
		expect(waiting(*state) == 1);
	}
}

static void a_reply_needs_the_whole_ticket(void **state)
{
	const unsigned int lengths[] = { 1, 2, 3, 4, 8 };

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		struct order order, other;

		open_with_ids(*state, lengths[i], 2);
		order = ask(*state, 1);
		for (unsigned int bit = 0; bit < 8 * lengths[i]; bit++) {
			begin_row("%u-byte id, bit %u", lengths[i], bit);
			other = order;
			other.id ^= 1ULL << bit;
			expect_unknown(*state, other);
		}
		for (unsigned int bit = 0; bit < WEIR_TICKET_PORT_BITS; bit++) {
			begin_row("%u-byte id, port bit %u", lengths[i], bit);
			other = order;
			other.path.local.port ^= 1 << bit;
			expect_unknown(*state, other);
		}
		begin_row("%u-byte id, from the other queue", lengths[i]);
		other = order;
		other.path.peer.port = TEST_SERVICE_QUEUE_PORT + !order.queue;
		expect_unknown(*state, other);

		begin_row("%u-byte id, ticket 0 and an unused entry", lengths[i]);
		other.id = 0;
		other.path.local.port = WEIR_FIRST_TICKET_PORT;
		expect_unknown(*state, other);
		answer(*state, &order, 1);
	}
}

static void expect_passes(const struct test_service *shop, const struct weir_path *path,
			  uint64_t id)
{
	struct test_frame frame;

	frame_build(&frame, path, message(shop, id), LENGTH, NULL);
	expect_run(shop->box, &frame, XDP_PASS, EVENT(passed));
}

static void only_a_queue_can_reply(void **state)
{
	struct test_service *shop = *state;
	struct weir_path paths[4];
	struct order order;

	open_with_ids(shop, 2, 1);
	order = ask(shop, 1);
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
		paths[i] = order.path;
	paths[0].peer.port++;
	paths[1].peer.addr.bytes[15]++;
	paths[2].local.addr.bytes[15]--;
	paths[3].local.port += 1 << WEIR_TICKET_PORT_BITS;
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		begin_row("path %zu", i);
		expect_passes(shop, &paths[i], order.id);
	}
	begin_row("a deleted queue");
	assert_ok(queue_destroy(&shop->service, 0));
	expect_passes(shop, &order.path, order.id);
}

static void services_may_share_a_server(void **state)
{
	static struct test_service second;
	struct weir_service config = raw_service(type_at, (struct weir_field){ 4, 4 });
	struct test_service *first = *state;
	struct weir_queue queue;
	struct weir_path client;

	open_with_ids(first, 2, 1);
	second = (struct test_service){ .box = first->box, .family = AF_INET };
	client = box_path(AF_INET, 2, TEST_SERVICE_PORT + 1);
	config.listen = client.local;
	config.name[0]++;
	assert_ok(service_add(&second.service, &first->box->state, &config));
	/* Queues 1 and 2 are one socket, in two services. */
	queue = first->service.queues[0];
	queue.service = second.service.index;
	queue.path.peer.port++;
	assert_ok(queue_create(&second.service, 1, &queue));
	assert_ok(service_publish(&second.service));
	queue.service = first->service.index;
	assert_ok(queue_create(&first->service, 2, &queue));

	begin_row("two services");
	orders[0] = ask(first, 1);
	orders[1] = expect_forwarded(&second, &client, message(&second, 9), LENGTH, NULL);
	expect_returned(&second, &orders[1], &client, message(&second, 9), LENGTH, NULL);
	answer(first, &orders[0], 1);
	assert_ok(service_delete(&second.service));
}

static void tickets_wrap(void **state)
{
	const unsigned int lengths[] = { 1, 2, 3, 4, 8 }, count = 8;

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		/* The id's part of the ticket wraps into the port's, and then the whole does. */
		unsigned int bits = MIN(8 * lengths[i], 32 - WEIR_TICKET_PORT_BITS);
		const __u32 ends[] = { 1U << bits, 1ULL << (bits + WEIR_TICKET_PORT_BITS), 0 };

		for (size_t end = 0; end < ARRAY_SIZE(ends); end++) {
			open_with_ids(*state, lengths[i], 1);
			begin_row("%u-byte id, across %#x", lengths[i], ends[end]);
			set_next_ticket(*state, ends[end] - count / 2);
			for (unsigned int n = 0; n < count; n++)
				orders[n] = ask(*state, 1 + n);
			for (unsigned int n = 0; n < count; n++)
				answer(*state, &orders[n], 1 + n);
		}
	}
}

/* Makes the next request come to the entry that the last one took. */
static void come_round_again(const struct test_service *shop, unsigned int laps)
{
	set_next_ticket(shop, test_service_load(shop, 0).next_ticket - 1 + laps * WEIR_TABLE_SIZE);
}

/* As if the queue had just answered something. */
static void show_life(const struct test_service *shop)
{
	struct weir_load load = test_service_load(shop, 0);

	load.ledger.last_reply_ns = now_ns();
	assert_ok(map_set_locked(shop->box->state.loads, 0, &load));
}

static void a_late_reply_reaches_its_client_or_nobody(void **state)
{
	struct order late, next;

	open_with_ids(*state, 1, 1);
	begin_row("late, with the entry still there");
	late = ask(*state, 1);
	test_service_keep_until(*state, 0, WEIR_REQUEST_WAITING, EXPIRED);
	answer(*state, &late, 1);

	/* With one-byte ids, the tickets of an entry repeat after four laps. */
	for (unsigned int laps = 1; laps <= 4; laps++) {
		begin_row("late, with the entry reused after %u laps", laps);
		late = ask(*state, 1);
		test_service_keep_until(*state, 0, WEIR_REQUEST_WAITING, EXPIRED);
		show_life(*state);
		come_round_again(*state, laps);
		next = ask(*state, 2);
		expect_unknown(*state, late);
		answer(*state, &next, 2);
	}
}

/* Returns false if the entry that the last request took has no ticket left, and the next is used.
 */
static bool ask_there_again(const struct test_service *shop, struct order *order)
{
	__u32 after = test_service_load(shop, 0).next_ticket;

	test_service_keep_until(shop, 0, WEIR_REQUEST_WAITING, EXPIRED);
	test_service_keep_until(shop, 0, WEIR_REQUEST_SETTLED, EXPIRED);
	show_life(shop);
	come_round_again(shop, 0);
	*order = ask(shop, 2);
	return test_service_load(shop, 0).next_ticket == after;
}

static bool same_ticket(const struct order *a, const struct order *b)
{
	return a->id == b->id && a->path.local.port == b->path.local.port;
}

static void an_unanswered_ticket_is_not_reused(void **state)
{
	struct order next;

	open_with_ids(*state, 1, 1);
	set_next_ticket(*state, 0);
	orders[0] = ask(*state, 1);
	for (int i = 0; i < 12; i++) {
		begin_row("answered request %d", i);
		expect(ask_there_again(*state, &next) && !same_ticket(&next, &orders[0]));
		answer(*state, &next, 2);
	}
	for (int lost = 1; lost < 4; lost++) {
		begin_row("lost request %d", lost);
		expect(ask_there_again(*state, &orders[lost]));
		for (int i = 0; i < lost; i++)
			expect(!same_ticket(&orders[i], &orders[lost]));
	}
	begin_row("all four are overdue");
	expect(!ask_there_again(*state, &next));
	for (int i = 0; i < 3; i++)
		expect_unknown(*state, orders[i]);
	answer(*state, &orders[3], 2);
}

static void a_one_way_request_spends_no_short_ticket(void **state)
{
	struct test_service *shop = *state;

	open_with_ids(shop, 1, 1);
	shop->service.plan.one_way[0] = true;
	assert_ok(service_publish(&shop->service));
	begin_row("one way");
	orders[0] = ask(shop, 1);
	expect_unknown(shop, orders[0]);
	shop->service.plan.one_way[0] = false;
	assert_ok(service_publish(&shop->service));
	set_next_ticket(shop, WEIR_TABLE_SIZE - 256);
	orders[1] = ask(shop, 1);
	for (int i = 0; i < 8; i++) {
		begin_row("lap %d of the entry that its ticket would name", i);
		answer(shop, &orders[1], i ? 2 : 1);
		expect(ask_there_again(shop, &orders[1]) && !same_ticket(&orders[0], &orders[1]));
	}
}

static void an_entry_in_use_is_stepped_over(void **state)
{
	open_with_ids(*state, 2, 1);
	begin_row("waiting");
	orders[0] = ask(*state, 1);
	test_service_keep_until(*state, 0, WEIR_REQUEST_WAITING, FOREVER);
	come_round_again(*state, 1);
	orders[1] = ask(*state, 2);
	answer(*state, &orders[0], 1);
	answer(*state, &orders[1], 2);

	begin_row("lingering");
	test_service_keep_until(*state, 0, WEIR_REQUEST_SETTLED, FOREVER);
	come_round_again(*state, 1);
	orders[2] = ask(*state, 3);
	answer(*state, &orders[1], 2);
	answer(*state, &orders[2], 3);
}

/* As when a server's socket overflows: what it lost holds a run of entries until it expires. */
static void a_burst_of_lost_requests_blocks_no_others(void **state)
{
	const unsigned int bursts[] = { 16, 17, 300, 2049, 3800 };
	unsigned int lost = 0;

	open_with_ids(*state, 2, 1);
	for (size_t i = 0; i < ARRAY_SIZE(bursts); i++) {
		begin_row("%u lost", bursts[i]);
		test_service_keep_until(*state, 0, WEIR_REQUEST_SETTLED, EXPIRED);
		for (set_next_ticket(*state, lost); lost < bursts[i]; lost++)
			ask(*state, 1);
		test_service_keep_until(*state, 0, WEIR_REQUEST_WAITING, FOREVER);
		set_next_ticket(*state, WEIR_TABLE_SIZE);
		orders[0] = ask(*state, 2);
		answer(*state, &orders[0], 2);
	}
}

static void a_full_table_drops_and_recovers(void **state)
{
	unsigned int tries = 0;
	struct test_frame frame;
	struct weir_path client;

	open_with_ids(*state, 1, 1);
	begin_row("filling");
	for (unsigned int i = 0; i < WEIR_TABLE_SIZE; i++)
		orders[i] = ask(*state, 1 + i % 199);
	test_service_keep_until(*state, 0, WEIR_REQUEST_WAITING, FOREVER);
	begin_row("full");
	expect_full(*state);
	expect(queue_outstanding(&((struct test_service *)*state)->box->state, 0) ==
	       WEIR_TABLE_SIZE);

	begin_row("one answered");
	answer(*state, &orders[1000], 1 + 1000 % 199);
	test_service_keep_until(*state, 0, WEIR_REQUEST_SETTLED, EXPIRED);
	client = test_service_client(*state, 1);
	do {
		expect(++tries <= WEIR_TABLE_SIZE);
		frame_build(&frame, &client, message(*state, CLIENT_ID), LENGTH, NULL);
	} while (box_run(((struct test_service *)*state)->box, &frame) != XDP_TX);
	expect_unknown(*state, orders[1000]);

	begin_row("the others are still known");
	for (unsigned int i = 0; i < WEIR_TABLE_SIZE; i += 13)
		answer(*state, &orders[i], 1 + i % 199);

	begin_row("timed out");
	test_service_keep_until(*state, 0, WEIR_REQUEST_WAITING, EXPIRED);
	orders[0] = ask(*state, 7);
	answer(*state, &orders[0], 7);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(clients_may_share_an_id),
		cmocka_unit_test(the_first_of_several_replies_retires_the_work),
		cmocka_unit_test(a_reply_needs_the_whole_ticket),
		cmocka_unit_test(only_a_queue_can_reply),
		cmocka_unit_test(services_may_share_a_server),
		cmocka_unit_test(tickets_wrap),
		cmocka_unit_test(a_late_reply_reaches_its_client_or_nobody),
		cmocka_unit_test(an_unanswered_ticket_is_not_reused),
		cmocka_unit_test(a_one_way_request_spends_no_short_ticket),
		cmocka_unit_test(an_entry_in_use_is_stepped_over),
		cmocka_unit_test(a_burst_of_lost_requests_blocks_no_others),
		cmocka_unit_test(a_full_table_drops_and_recovers),
	};

	return cmocka_run_group_tests(tests, test_service_setup, test_service_teardown);
}
