// SPDX-License-Identifier: MIT
/* The request tables, which lead each reply back to its client. */
#include "control/service/queues.h"
#include "control/state/map.h"
#include "support/test_service.h"

#define FOREVER UINT64_MAX
#define EXPIRED 0

static const struct weir_field type_at = { 0, 1 };
static struct forwarded sent[WEIR_TABLE_SIZE];

static void open_with_ids(unsigned int id_length, unsigned int queues)
{
	test_service_open(raw_service(type_at, (struct weir_field){ 1, id_length }), AF_INET,
			  queues);
}

static struct forwarded ask_as(unsigned int host)
{
	return ask_from(client_path(host), 0);
}

static void expect_unknown(struct forwarded request)
{
	expect_refused(request.path, short_payload(0, request.id), SHORT_LENGTH,
		       REASON(unknown_reply));
}

static void set_next_ticket(__u32 ticket)
{
	struct weir_load load = load_of(0);

	load.next_ticket = ticket;
	assert_ok(map_set_locked(fixture.box->state.loads, 0, &load));
}

static unsigned int waiting(void)
{
	const struct weir_request *requests = table_of(0);
	unsigned int count = 0;

	for (size_t i = 0; i < WEIR_TABLE_SIZE; i++)
		count += requests[i].state == WEIR_REQUEST_WAITING;
	return count;
}

TEST(clients_may_share_an_id)
{
	struct weir_path neighbour;

	open_with_ids(2, 1);
	begin_row("three clients, answered out of order");
	neighbour = client_path(1);
	neighbour.peer.port++;
	sent[0] = ask_as(1);
	sent[1] = ask_as(2);
	sent[2] = ask_from(neighbour, 0);
	answer(sent[1]);
	answer(sent[2]);
	answer(sent[0]);
}

TEST(the_first_of_several_replies_retires_the_work)
{
	open_with_ids(2, 1);
	sent[0] = ask_as(1);
	sent[1] = ask_as(2);
	expect(waiting() == 2);
	for (int i = 0; i < 3; i++) {
		begin_row("reply %d", i);
		answer(sent[0]);
		expect(waiting() == 1);
	}
}

TEST(a_reply_needs_the_whole_ticket)
{
	const unsigned int lengths[] = { 1, 2, 3, 4, 8 };

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		struct forwarded request, other;

		open_with_ids(lengths[i], 2);
		request = ask_as(1);
		for (unsigned int bit = 0; bit < 8 * lengths[i]; bit++) {
			begin_row("%u-byte id, bit %u", lengths[i], bit);
			other = request;
			other.id ^= 1ULL << bit;
			expect_unknown(other);
		}
		for (unsigned int bit = 0; bit < WEIR_TICKET_PORT_BITS; bit++) {
			begin_row("%u-byte id, port bit %u", lengths[i], bit);
			other = request;
			other.path.local.port ^= 1 << bit;
			expect_unknown(other);
		}
		begin_row("%u-byte id, from the other queue", lengths[i]);
		other = request;
		other.path.peer.port = TEST_SERVICE_QUEUE_PORT + !request.queue;
		expect_unknown(other);

		begin_row("%u-byte id, ticket 0 and an unused entry", lengths[i]);
		other.id = 0;
		other.path.local.port = WEIR_FIRST_TICKET_PORT;
		expect_unknown(other);
		answer(request);
	}
}

static void expect_passes(const struct weir_path *path, uint64_t id)
{
	struct test_frame frame;

	frame_build(&frame, path, short_payload(0, id), SHORT_LENGTH, NULL);
	expect_run(fixture.box, &frame, XDP_PASS, EVENT(passed));
}

TEST(only_a_queue_can_reply)
{
	struct weir_path paths[4];
	struct forwarded request;

	open_with_ids(2, 1);
	request = ask_as(1);
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
		paths[i] = request.path;
	paths[0].peer.port++;
	paths[1].peer.addr.bytes[15]++;
	paths[2].local.addr.bytes[15]--;
	paths[3].local.port += 1 << WEIR_TICKET_PORT_BITS;
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		begin_row("path %zu", i);
		expect_passes(&paths[i], request.id);
	}
	begin_row("a deleted queue");
	queue_destroy(0);
	expect_passes(&request.path, request.id);
}

TEST(services_may_share_a_server)
{
	const struct weir_path client = box_path(AF_INET, 2, TEST_SERVICE_PORT + 1);
	const __u8 payload[SHORT_LENGTH] = { [7] = 9 };

	open_with_ids(2, 1);
	/* Queues 1 and 2 are one socket, in two services. */
	test_service_add_second(raw_service(type_at, (struct weir_field){ 4, 4 }), 1, 1);
	queue_create(&fixture.service, 2, 1);

	begin_row("two services");
	sent[0] = ask_as(1);
	sent[1] = expect_forwarded(&client, payload, sizeof(payload), NULL);
	expect_returned(&sent[1], payload, sizeof(payload), NULL);
	answer(sent[0]);
	assert_ok(service_delete(&fixture.second));
}

TEST(tickets_wrap)
{
	const unsigned int lengths[] = { 1, 2, 3, 4, 8 }, count = 8;

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		/* The id's part of the ticket wraps into the port's, and then the whole does. */
		unsigned int bits = MIN(8 * lengths[i], 32 - WEIR_TICKET_PORT_BITS);
		const __u32 ends[] = { 1U << bits, 1ULL << (bits + WEIR_TICKET_PORT_BITS), 0 };

		for (size_t end = 0; end < ARRAY_SIZE(ends); end++) {
			open_with_ids(lengths[i], 1);
			begin_row("%u-byte id, across %#x", lengths[i], ends[end]);
			set_next_ticket(ends[end] - count / 2);
			for (unsigned int n = 0; n < count; n++)
				sent[n] = ask_as(1 + n);
			for (unsigned int n = 0; n < count; n++)
				answer(sent[n]);
		}
	}
}

/* Makes the next request come to the entry that the last one took. */
static void come_round_again(unsigned int laps)
{
	set_next_ticket(load_of(0).next_ticket - 1 + laps * WEIR_TABLE_SIZE);
}

/* As if the queue had just answered something. */
static void show_life(void)
{
	struct weir_load load = load_of(0);

	load.ledger.last_reply_ns = now_ns();
	assert_ok(map_set_locked(fixture.box->state.loads, 0, &load));
}

TEST(a_late_reply_reaches_its_client_or_nobody)
{
	struct forwarded late, next;

	open_with_ids(1, 1);
	begin_row("late, with the entry still there");
	late = ask_as(1);
	keep_entries_until(0, WEIR_REQUEST_WAITING, EXPIRED);
	answer(late);

	/* With one-byte ids, the tickets of an entry repeat after four laps. */
	for (unsigned int laps = 1; laps <= 4; laps++) {
		begin_row("late, with the entry reused after %u laps", laps);
		late = ask_as(1);
		keep_entries_until(0, WEIR_REQUEST_WAITING, EXPIRED);
		show_life();
		come_round_again(laps);
		next = ask_as(2);
		expect_unknown(late);
		answer(next);
	}
}

/* Returns false if the entry that the last request took has no ticket left, and the next is used.
 */
static bool ask_there_again(struct forwarded *request)
{
	__u32 after = load_of(0).next_ticket;

	keep_entries_until(0, WEIR_REQUEST_WAITING, EXPIRED);
	keep_entries_until(0, WEIR_REQUEST_SETTLED, EXPIRED);
	show_life();
	come_round_again(0);
	*request = ask_as(2);
	return load_of(0).next_ticket == after;
}

static bool same_ticket(const struct forwarded *a, const struct forwarded *b)
{
	return a->id == b->id && a->path.local.port == b->path.local.port;
}

TEST(an_unanswered_ticket_is_not_reused)
{
	struct forwarded next;

	open_with_ids(1, 1);
	set_next_ticket(0);
	sent[0] = ask_as(1);
	for (int i = 0; i < 12; i++) {
		begin_row("answered request %d", i);
		expect(ask_there_again(&next) && !same_ticket(&next, &sent[0]));
		answer(next);
	}
	for (int lost = 1; lost < 4; lost++) {
		begin_row("lost request %d", lost);
		expect(ask_there_again(&sent[lost]));
		for (int i = 0; i < lost; i++)
			expect(!same_ticket(&sent[i], &sent[lost]));
	}
	begin_row("all four are overdue");
	expect(!ask_there_again(&next));
	for (int i = 0; i < 3; i++)
		expect_unknown(sent[i]);
	answer(sent[3]);
}

TEST(a_one_way_request_spends_no_short_ticket)
{
	open_with_ids(1, 1);
	fixture.service.plan.one_way[0] = true;
	publish();
	begin_row("one way");
	sent[0] = ask_as(1);
	expect_unknown(sent[0]);
	fixture.service.plan.one_way[0] = false;
	publish();
	set_next_ticket(WEIR_TABLE_SIZE - 256);
	sent[1] = ask_as(1);
	for (int i = 0; i < 8; i++) {
		begin_row("lap %d of the entry that its ticket would name", i);
		answer(sent[1]);
		expect(ask_there_again(&sent[1]) && !same_ticket(&sent[0], &sent[1]));
	}
}

TEST(an_entry_in_use_is_stepped_over)
{
	open_with_ids(2, 1);
	begin_row("waiting");
	sent[0] = ask_as(1);
	keep_entries_until(0, WEIR_REQUEST_WAITING, FOREVER);
	come_round_again(1);
	sent[1] = ask_as(2);
	answer(sent[0]);
	answer(sent[1]);

	begin_row("lingering");
	keep_entries_until(0, WEIR_REQUEST_SETTLED, FOREVER);
	come_round_again(1);
	sent[2] = ask_as(3);
	answer(sent[1]);
	answer(sent[2]);
}

/* As when a server's socket overflows: what it lost holds a run of entries until it expires. */
TEST(a_burst_of_lost_requests_blocks_no_others)
{
	const unsigned int bursts[] = { 16, 17, 300, 2049, 3800 };
	unsigned int lost = 0;

	open_with_ids(2, 1);
	for (size_t i = 0; i < ARRAY_SIZE(bursts); i++) {
		begin_row("%u lost", bursts[i]);
		keep_entries_until(0, WEIR_REQUEST_SETTLED, EXPIRED);
		for (set_next_ticket(lost); lost < bursts[i]; lost++)
			ask_as(1);
		keep_entries_until(0, WEIR_REQUEST_WAITING, FOREVER);
		set_next_ticket(WEIR_TABLE_SIZE);
		sent[0] = ask_as(2);
		answer(sent[0]);
	}
}

TEST(a_full_table_drops_and_recovers)
{
	unsigned int tries = 0;
	struct test_frame frame;
	struct weir_path client;

	open_with_ids(1, 1);
	begin_row("filling");
	for (unsigned int i = 0; i < WEIR_TABLE_SIZE; i++)
		sent[i] = ask_as(1 + i % 199);
	keep_entries_until(0, WEIR_REQUEST_WAITING, FOREVER);
	begin_row("full");
	expect_refused(client_path(1), short_payload(0, 0), SHORT_LENGTH, REASON(table_full));
	expect(queue_outstanding(&fixture.box->state, 0) == WEIR_TABLE_SIZE);

	begin_row("one answered");
	answer(sent[1000]);
	keep_entries_until(0, WEIR_REQUEST_SETTLED, EXPIRED);
	client = client_path(1);
	do {
		expect(++tries <= WEIR_TABLE_SIZE);
		frame_build(&frame, &client, short_payload(0, 0), SHORT_LENGTH, NULL);
	} while (box_run(fixture.box, &frame) != XDP_TX);
	expect_unknown(sent[1000]);

	begin_row("the others are still known");
	for (unsigned int i = 0; i < WEIR_TABLE_SIZE; i += 13)
		answer(sent[i]);

	begin_row("timed out");
	keep_entries_until(0, WEIR_REQUEST_WAITING, EXPIRED);
	sent[0] = ask_as(7);
	answer(sent[0]);
}

TEST_MAIN(.before_all = test_service_setup, .after_all = test_service_teardown)
