// SPDX-License-Identifier: MIT
/*
 * weir_batch on real batches. These tests look only at what reaches each member, and not at how it
 * was sent. Whatever arrives anywhere must be a right result of that member's job, or an answer to
 * that member's own packet: so no test passes if stale bytes, or a sender's, reach another member.
 */
#include "common/ranks.h"
#include "support/rounds.h"
#include "support/tap.h"

#define SIZE	3
#define LAST	(SIZE - 1) /* the rank whose batch completes the rounds */
#define SLOTS	120
#define PAYLOAD 1408
#define FULL	44 /* as many packets of that payload as fit a batch */

/* A round of each slot is played at a time. Slots are counted from DATA_SLOT here. */
struct played_job {
	struct test_job job;
	__u8 route;
	size_t lengths[SLOTS];
	/* How often each rank has had each slot's result, with its values or as a header alone. */
	unsigned int results[SIZE][SLOTS], notices[SIZE][SLOTS];
	unsigned int answers[SIZE], echoes_in_memory;
};

struct batch {
	_Alignas(struct weir_hdr) __u8 bytes[TAP_MAX_BATCH];
	size_t length;
	struct tap_style style;
};

static struct tap tap;
static struct played_job jobs[2], *const team = &jobs[0], *const pair = &jobs[1];
static struct batch batch;
static struct weir_counters before;

#define counted(counter) (box_counters(tap.box).counter - before.counter)

static int set_up(void **state)
{
	box_setup(state);
	tap_open(&tap, *state);
	return 0;
}

static int tear_down(void **state)
{
	tap_close(&tap);
	return box_teardown(state);
}

static void start_job(struct played_job *played, struct job_shape shape, size_t payload)
{
	tap_discard(&tap);
	memset(played, 0, sizeof(*played));
	shape.window = SLOTS;
	shape.payload = weir_slot_bytes(payload);
	shape.ifindex = tap.ifindex;
	test_job_start(&played->job, tap.box, shape);
	for (unsigned int slot = 0; slot < SLOTS; slot++)
		played->lengths[slot] = payload;
	before = box_counters(tap.box);
}

static void start(enum tap_link link, int family, size_t payload)
{
	tap_set_link(&tap, link);
	start_job(team, (struct job_shape){ .size = SIZE, .family = family }, payload);
}

static bool sends_values(const struct played_job *played, unsigned int rank)
{
	return weir_senders(played->route) & RANK_BIT(rank);
}

static struct packet data_of(const struct played_job *played, unsigned int rank, unsigned int slot)
{
	struct packet packet = rank_packet(&played->job, rank, WEIR_KIND_DATA);

	packet.hdr.slot = DATA_SLOT + slot;
	packet.hdr.lanes = WEIR_LANES_XOR;
	packet.hdr.route = played->route;
	packet.length = sends_values(played, rank) ? played->lengths[slot] : 0;
	fill_bytes(packet.payload, packet.length,
		   (played->job.run.index * SLOTS + slot) * SIZE + rank);
	return packet;
}

static void take_result(struct played_job *played, unsigned int rank, const struct packet *result)
{
	unsigned int slot = result->hdr.slot - DATA_SLOT;
	__u8 sum[WEIR_MAX_PAYLOAD] = { 0 };

	expect(slot < SLOTS && result->hdr.seq == 0);
	if (!result->length) {
		played->notices[rank][slot]++;
		return;
	}
	for_each_rank(term, played->job.run.job.members) {
		const struct packet packet = data_of(played, term, slot);

		for (size_t i = 0; i < packet.length; i++)
			sum[i] ^= packet.payload[i];
	}
	expect(result->length == played->lengths[slot]);
	expect(!memcmp(result->payload, sum, result->length));
	played->results[rank][slot]++;
}

static void take_packet(const struct weir_path *path, const __u8 *bytes, size_t length)
{
	unsigned int rank = path->peer.port - box_path(AF_INET, 1, 0).peer.port;
	struct packet packet = { .length = length - sizeof(packet.hdr) };
	const struct weir_path *own;
	struct played_job *played;
	struct session session;

	expect(length >= sizeof(packet.hdr) && packet.length <= WEIR_MAX_PAYLOAD);
	memcpy(&packet, bytes, length);
	played = packet.hdr.epoch == team->job.run.job.epoch ? team : pair;
	expect(rank < played->job.run.job.size);
	own = &played->job.run.members[rank].path;
	expect(endpoint_equal(&path->peer, &own->peer) &&
	       endpoint_equal(&path->local, &own->local));
	expect(!memcmp(path->next_hop_mac, own->next_hop_mac, sizeof(own->next_hop_mac)));
	expect(path->vlan == own->vlan);
	session = box_session(&played->job.run, rank);
	expect(packet_accept(&packet.hdr, length, &session));
	expect(packet.hdr.prefix.kind >= WEIR_KIND_RESULT);
	if (packet.hdr.prefix.kind == WEIR_KIND_ECHO && (packet.hdr.flags & WEIR_FLAG_IN_MEMORY))
		played->echoes_in_memory++;
	if (packet.hdr.prefix.kind == WEIR_KIND_RESULT)
		take_result(played, rank, &packet);
	else
		played->answers[rank]++;
}

static void take_datagram(void *context, const struct frame_view *datagram)
{
	struct weir_hdr first;
	size_t step;

	(void)context;
	expect(datagram->length >= sizeof(first));
	memcpy(&first, datagram->payload, sizeof(first));
	step = packet_step(&first, datagram->length);
	for (size_t at = 0; at < datagram->length; at += step)
		take_packet(&datagram->path, datagram->payload + at,
			    MIN(step, datagram->length - at));
}

/* Returns where the packet is in the batch. */
static struct weir_hdr *add(struct packet packet)
{
	size_t length = sizeof(packet.hdr) + packet.length;

	if (!batch.length)
		batch.style =
			(struct tap_style){ .frame.checksum = CHECKSUM_DEFERRED, .step = length };
	packet_seal(&packet.hdr, length);
	batch.length += length;
	expect(batch.length <= sizeof(batch.bytes));
	return memcpy(batch.bytes + batch.length - length, &packet, length);
}

/* Sends what has been added, and takes all that the box sends. Returns how many frames that was. */
static size_t send_from(unsigned int rank)
{
	if (batch.length)
		tap_send(&tap, &team->job.run.members[rank].path, batch.bytes, batch.length,
			 batch.style);
	batch.length = 0;
	return tap_receive(&tap, take_datagram, NULL);
}

static void add_slots(const struct played_job *played, unsigned int rank, uint64_t slots)
{
	for_each_rank(slot, slots)
		add(data_of(played, rank, slot));
}

static size_t send_slots(const struct played_job *played, unsigned int rank, uint64_t slots)
{
	add_slots(played, rank, slots);
	return send_from(rank);
}

/* Leaves those rounds of the team lacking only the last rank. */
static void send_all_but_last(uint64_t slots)
{
	for (unsigned int rank = 0; rank < LAST; rank++)
		expect(send_slots(team, rank, slots) == 0);
}

/* Each member has had the results of just those slots. Only a split batch may repeat one. */
static void expect_results(const struct played_job *played, uint64_t slots)
{
	for_each_rank(rank, played->job.run.job.members)
		for (unsigned int slot = 0; slot < SLOTS; slot++) {
			bool complete = slot < 64 && (slots & RANK_BIT(slot));
			bool receives = weir_receivers(played->route) & RANK_BIT(rank);
			unsigned int results = played->results[rank][slot];

			expect(!!results == (complete && receives));
			expect(played->notices[rank][slot] == (complete && !receives));
			expect(results <= 1 || tap.link == TAP_BRIDGE);
		}
	expect(counted(drops.internal) == 0 && counted(drops.no_egress) == 0);
}

TEST(a_batch_that_completes_all_its_rounds_leaves_as_one_batch_for_each_member)
{
	const size_t payloads[] = { WEIR_LINE, PAYLOAD, WEIR_XDP_PAYLOAD, WEIR_MAX_PAYLOAD };

	for (enum tap_link link = 0; link < TAP_LINKS; link++)
		for (size_t i = 0; i < 2 * ARRAY_SIZE(payloads); i++) {
			size_t payload = payloads[i / 2], frames;
			unsigned int count = MIN(64000 / (WEIR_LINE + payload), 64);

			begin_row("link %d, row %zu", link, i);
			start(link, i % 2 ? AF_INET6 : AF_INET, payload);
			send_all_but_last(all_ranks(count));
			frames = send_slots(team, LAST, all_ranks(count));
			expect_results(team, all_ranks(count));
			expect(frames ==
			       (link == TAP_MEMORY && tap.has_batches ? SIZE : SIZE * count));
			expect(counted(packets.contributions) == SIZE * count);
			expect(counted(packets.results) == count);
		}
}

/* Which of a batch's rounds the other ranks have reached. */
static const uint64_t parts[] = { 1, 3, 0x18, 0x555, 0xffe, 0x7ff, 0x800, 0xc00, 0xfbf, 0xfff };
#define PARTS_OF all_ranks(12)

static void play_in_part(uint64_t part)
{
	send_all_but_last(part);
	send_slots(team, LAST, PARTS_OF);
	expect_results(team, part);
	for (unsigned int rank = 0; rank < LAST; rank++)
		send_slots(team, rank, PARTS_OF & ~part);
	expect_results(team, PARTS_OF);
}

TEST(a_batch_may_complete_only_some_of_its_rounds)
{
	for (enum tap_link link = 0; link < TAP_LINKS; link++)
		for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
			begin_row("link %d, part %lx", link, parts[i]);
			start(link, i % 2 ? AF_INET6 : AF_INET, PAYLOAD);
			play_in_part(parts[i]);
		}
}

TEST(a_batch_of_jumbo_packets_may_complete_only_some_of_its_rounds)
{
	const uint64_t slots = all_ranks(7), some[] = { 1, 0x2a, 0x3f, 0x7e };

	for (enum tap_link link = 0; link < TAP_LINKS; link++)
		for (size_t i = 0; i < ARRAY_SIZE(some); i++) {
			begin_row("link %d, part %lx", link, some[i]);
			start(link, AF_INET, WEIR_MAX_PAYLOAD);
			team->route = i % 2 ? WEIR_ROUTE_TO | 1 : WEIR_ROUTE_ALL;
			send_all_but_last(some[i]);
			send_slots(team, LAST, slots);
			expect_results(team, some[i]);
		}
}

TEST(a_batch_may_end_in_a_shorter_packet)
{
	for (enum tap_link link = 0; link < TAP_LINKS; link++)
		for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
			begin_row("link %d, part %lx", link, parts[i]);
			start(link, AF_INET, PAYLOAD);
			team->lengths[11] = i % 2 ? WEIR_LINE : PAYLOAD - WEIR_LINE;
			play_in_part(parts[i]);
		}
}

TEST(results_that_are_asked_for_again_go_to_their_sender_alone)
{
	for (enum tap_link link = 0; link < TAP_LINKS; link++)
		for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
			begin_row("link %d, part %lx", link, parts[i]);
			start(link, AF_INET, PAYLOAD);
			send_all_but_last(PARTS_OF);
			send_slots(team, LAST, parts[i]);
			memset(team->results, 0, sizeof(team->results));
			send_slots(team, LAST, PARTS_OF);
			for_each_rank(slot, parts[i]) {
				expect(team->results[LAST][slot]);
				team->results[LAST][slot] = 0;
			}
			expect_results(team, PARTS_OF & ~parts[i]);
			expect(counted(packets.retries) == (__u64)__builtin_popcountll(parts[i]));
		}
}

/* They must get through a device that cuts batches wrongly. */
TEST(retries_leave_singly_on_a_wire)
{
	start(TAP_WIRE, AF_INET, PAYLOAD);
	send_all_but_last(PARTS_OF);
	send_slots(team, LAST, PARTS_OF);
	before = box_counters(tap.box);
	send_slots(team, LAST, PARTS_OF);
	expect(counted(packets.retries) == (__u64)__builtin_popcountll(PARTS_OF));
	expect(counted(packets.batches) == 0);
}

TEST(members_that_receive_no_values_get_a_header_for_each_round)
{
	const __u8 routes[] = { WEIR_ROUTE_TO | 0, WEIR_ROUTE_TO | LAST, WEIR_ROUTE_FROM | LAST };
	const uint64_t slots[] = { 1, 0x555, 0xffe, all_ranks(16), all_ranks(FULL) };

	for (enum tap_link link = 0; link < TAP_LINKS; link++)
		for (size_t i = 0; i < ARRAY_SIZE(routes) * ARRAY_SIZE(slots); i++) {
			uint64_t part = slots[i / ARRAY_SIZE(routes)];

			begin_row("link %d, row %zu", link, i);
			start(link, AF_INET, PAYLOAD);
			team->route = routes[i % ARRAY_SIZE(routes)];
			send_all_but_last(part);
			send_slots(team, LAST,
				   team->route & WEIR_ROUTE_TO ? part | PARTS_OF : part);
			expect_results(team, part);
		}
}

/* Rank 0 of both jobs has the same address and port, and rank 2 is only in the team. */
TEST(a_batch_may_mix_jobs_and_kinds)
{
	const uint64_t slots = all_ranks(6);

	for (enum tap_link link = 0; link < TAP_LINKS; link++) {
		begin_row("link %d", link);
		start_job(pair, (struct job_shape){ "pair", .size = 2 }, PAYLOAD);
		start(link, AF_INET, PAYLOAD);
		send_slots(pair, 1, slots);
		send_slots(team, 1, slots);
		send_slots(team, 2, slots);
		for_each_rank(slot, slots) {
			struct packet other = data_of(team, 0, slot);

			add(data_of(team, 0, slot));
			other.hdr.prefix.kind = slot % 2 ? WEIR_KIND_PROBE : WEIR_KIND_POLL;
			add(other);
			add(data_of(pair, 0, slot));
			other.hdr.prefix.magic = 0;
			add(other);
			other = data_of(team, 1, slot);
			add(other);
		}
		send_from(0);
		expect_results(team, slots);
		expect_results(pair, slots);
		expect(team->answers[0] >= 6 && !team->answers[1] && !team->answers[2]);
		expect(counted(packets.signals) == 6);
		expect(counted(drops.malformed) == 6 && counted(drops.wrong_source) == 6);
	}
}

/* A box's own batches can be so, and in a tree they come to another box. */
TEST(what_lies_beyond_the_ip_length_is_neither_added_nor_sent_on)
{
	const size_t packet = WEIR_LINE + PAYLOAD;
	const size_t within[] = { 1, 2, 11 };

	for (enum tap_link link = 0; link < TAP_LINKS; link++)
		for (size_t i = 0; i < ARRAY_SIZE(within); i++) {
			begin_row("link %d, %zu within", link, within[i]);
			start(link, AF_INET, PAYLOAD);
			send_all_but_last(PARTS_OF);
			add_slots(team, LAST, PARTS_OF);
			batch.style.surplus = (12 - within[i]) * packet;
			send_from(LAST);
			expect_results(team, all_ranks(within[i]));
		}
}

TEST(headers_may_have_options_or_be_left_in_pages)
{
	for (int i = 0; i < 8; i++) {
		bool in_pages = i & 4;

		begin_row("row %d", i);
		start(TAP_WIRE, i & 1 ? AF_INET6 : AF_INET, PAYLOAD);
		send_all_but_last(in_pages ? 1 : PARTS_OF);
		add_slots(team, LAST, in_pages ? 1 : PARTS_OF);
		if (in_pages)
			batch.style = (struct tap_style){ .headers_in_pages = true };
		batch.style.frame.options = i & 2 ? 16 : 0;
		send_from(LAST);
		expect_results(team, in_pages ? 1 : PARTS_OF);
	}
}

TEST(a_batch_that_begins_with_a_join_is_all_charged_as_joins)
{
	struct packet join;

	if (!tap.has_batches)
		skip();
	begin_row("a join, then values");
	start(TAP_MEMORY, AF_INET, WEIR_LINE);
	join = data_of(team, 0, 0);
	join.hdr.prefix.kind = WEIR_KIND_JOIN;
	add(join);
	expect(send_slots(team, 0, PARTS_OF) == 0);
	expect(counted(packets.joins) == 13 && counted(packets.contributions) == 0);

	/* Sending these takes far less time than the meter allows them. */
	begin_row("more than an address may send");
	for (int i = 0; i < 1000 && !counted(drops.join_rate); i++) {
		add(join);
		send_slots(team, 0, all_ranks(63));
	}
	expect(counted(drops.join_rate) && counted(packets.contributions) == 0);
}

TEST(one_vlan_tag_is_kept_and_a_frame_with_two_is_left_to_the_kernel)
{
	for (enum tap_link link = 0; link < TAP_LINKS; link++) {
		begin_row("link %d", link);
		tap_set_link(&tap, link);
		start_job(team, (struct job_shape){ .size = SIZE, .vlan = 7 }, PAYLOAD);
		add_slots(team, 0, 1);
		batch.style.frame.outer_vlan = 7;
		send_from(0);
		expect(counted(packets.passed) == 1 && counted(packets.contributions) == 0);
		play_in_part(0xfbf);
	}
}

TEST(the_integrity_check_is_skipped_only_where_the_kernel_vouches)
{
	for (unsigned int i = 0; i < 2 * (CHECKSUM_WRONG + 1); i++) {
		enum checksum_kind checksum = i / 2;
		bool vouched = checksum == CHECKSUM_DEFERRED, left_out = i % 2;
		struct weir_hdr *hdr;

		begin_row("checksum %d, check %s", checksum, left_out ? "left out" : "wrong");
		start(TAP_WIRE, AF_INET, PAYLOAD);
		send_all_but_last(1);
		hdr = add(data_of(team, LAST, 0));
		hdr->check = left_out ? WEIR_UNCHECKED : hdr->check ^ 1;
		batch.style.frame.checksum = checksum;
		send_from(LAST);
		expect(counted(drops.bad_check) == (!vouched && !left_out));
		expect(counted(drops.unchecked) == (!vouched && left_out));
		expect_results(team, vouched);
		if (vouched)
			continue;
		add(data_of(team, LAST, 0));
		batch.style.frame.checksum = checksum;
		send_from(LAST);
		expect_results(team, 1);
	}
}

/* GRO merges a repeated probe with the first, and the two then seem never to have left memory. */
TEST(only_a_probe_that_came_alone_is_told_that_it_stayed_in_memory)
{
	for (unsigned int count = 1; count <= 1U + tap.has_batches; count++) {
		struct packet probe;

		begin_row("%u probes", count);
		start(TAP_WIRE, AF_INET, PAYLOAD);
		probe = data_of(team, 0, 0);
		probe.hdr.prefix.kind = WEIR_KIND_PROBE;
		for (unsigned int i = 0; i < count; i++)
			add(probe);
		send_from(0);
		expect(team->answers[0] == count && team->echoes_in_memory == (count == 1));
	}
}

/* libweir and GRO make no such batch. What it leaves undone, shorter batches can finish. */
TEST(a_batch_of_too_many_packets_is_counted_and_shows_nobody_its_values)
{
	const uint64_t part = 0xff;

	for (enum tap_link link = 0; link < TAP_LINKS; link++) {
		begin_row("link %d", link);
		start(link, AF_INET, WEIR_LINE);
		send_all_but_last(part);
		for (unsigned int slot = 0; slot < SLOTS; slot++)
			add(data_of(team, LAST, slot));
		send_from(LAST);
		expect(counted(drops.unsplit) ||
		       counted(packets.contributions) == 8 * LAST + SLOTS);
		if (!counted(packets.results))
			send_slots(team, LAST, part);
		expect_results(team, part);
	}
}

TEST_MAIN(.before_all = set_up, .after_all = tear_down)
