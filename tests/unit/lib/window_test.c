// SPDX-License-Identifier: MIT
/* A worker's window on a clock of the test's own: when it polls, and what it says on giving up. */
#include "common/ranks.h"
#include "common/util.h"
#include "lib/udp/stall.h"
#include "support/test.h"

#define SELF	   1
#define SLOTS	   8
#define PAYLOAD	   WEIR_LINE
#define TIMEOUT_MS 4000
#define START_NS   (1000 * NS_PER_S)

static const struct session session = { .token = 1,
					.result_token = 2,
					.epoch = 3,
					.seat = SELF,
					.size = WEIR_MAX_RANKS,
					.payload = PAYLOAD,
					.window = SLOTS,
					.lease_ms = 60000,
					.burst = SLOTS,
					.copied_burst = SLOTS };
static struct window window;
static uint64_t now;

static int tick(uint64_t at)
{
	window_tick(&window, at);
	return stall_check(&window, at);
}

static struct weir_hdr take(enum weir_kind kind, unsigned int slot)
{
	struct iovec packet;
	struct weir_hdr hdr;

	assert_int_equal(window_take(&window, &packet, 1, now), 1);
	hdr = *(struct weir_hdr *)packet.iov_base;
	assert_int_equal(hdr.prefix.kind, kind);
	assert_int_equal(hdr.slot, slot);
	assert_int_equal(packet.iov_len, WEIR_LINE + (kind == WEIR_KIND_POLL ? 0 : PAYLOAD));
	return hdr;
}

static void assert_quiet(void)
{
	struct iovec packet;

	assert_ok(tick(now));
	assert_int_equal(window_take(&window, &packet, 1, now), 0);
}

static struct weir_hdr send_round(unsigned int slot)
{
	memset(packet_payload(window_prepare(&window, slot, WEIR_LANES_ADD32)), 0, PAYLOAD);
	window_submit(&window, slot, PAYLOAD);
	return take(slot == WEIR_OPENING_SLOT ? WEIR_KIND_OPEN : WEIR_KIND_DATA, slot);
}

/* A new window, with a round in flight in slot 1. */
static struct weir_hdr start(unsigned int timeout_ms)
{
	window_free(&window);
	assert_ok(window_init(&window, &session, timeout_ms));
	now = START_NS;
	return send_round(1);
}

static bool give_result(struct weir_hdr sent, size_t payload)
{
	struct weir_hdr packet[2] = { sent };

	packet->prefix.kind = WEIR_KIND_RESULT;
	packet->token = session.result_token;
	packet_seal(packet, WEIR_LINE + payload);
	return window_receive(&window, packet, WEIR_LINE + payload, now);
}

/* Runs enough rounds with that round trip for the timer to settle. Returns the one in flight. */
static struct weir_hdr settle_on(uint64_t trip_ns, unsigned int timeout_ms)
{
	struct weir_hdr sent = start(timeout_ms);

	for (int round = 0; round < 50; round++) {
		now += trip_ns;
		assert_true(give_result(sent, PAYLOAD));
		sent = send_round(1);
	}
	return sent;
}

static void give_status(struct weir_hdr poll, __u8 flags, struct weir_status status)
{
	poll.prefix.kind = WEIR_KIND_STATUS;
	poll.flags = flags;
	poll.meta.status = status;
	packet_seal(&poll, sizeof(poll));
	assert_false(window_receive(&window, &poll, sizeof(poll), now));
}

/* Moves the clock to the next poll, which must not come any sooner. */
static struct weir_hdr await_poll(void)
{
	now = window_deadline(&window) - 1;
	assert_quiet();
	assert_ok(tick(++now));
	return take(WEIR_KIND_POLL, 1);
}

static uint64_t wait_ns(void)
{
	return window_deadline(&window) - now;
}

TEST(polls_back_off_to_a_limit)
{
	const unsigned int waits_ms[] = { 5, 10, 20, 40, 80 };

	start(60000);
	for (size_t i = 0; i < 100; i++) {
		assert_int_equal(wait_ns(),
				 (i < ARRAY_SIZE(waits_ms) ? waits_ms[i] : 100) * NS_PER_MS);
		await_poll();
	}
}

TEST(the_timer_follows_the_round_trip)
{
	const uint64_t trips[] = { 20 * NS_PER_US, 10 * NS_PER_MS, 300 * NS_PER_MS };

	for (size_t i = 0; i < ARRAY_SIZE(trips); i++) {
		settle_on(trips[i], 60000);
		assert_in_range(wait_ns(), MAX(trips[i], NS_PER_MS),
				MAX(trips[i] + trips[i] / 10, NS_PER_MS));
	}
}

TEST(the_timer_follows_the_path_once_a_poll_has_shown_it)
{
	const uint64_t paths[] = { 20 * NS_PER_US, 20 * NS_PER_MS };

	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		struct weir_hdr sent = settle_on(300 * NS_PER_MS, 60000), poll = await_poll();
		now += paths[i];
		give_status(poll, 0, (struct weir_status){ .missing = RANK_BIT(SELF + 1) });
		assert_true(give_result(sent, PAYLOAD));
		send_round(1);
		assert_int_equal(wait_ns(), MAX(4 * paths[i], 10 * NS_PER_MS));
	}
}

TEST(a_long_pause_is_no_round_trip)
{
	settle_on(30 * NS_PER_S, 600000);
	assert_in_range(wait_ns(), NS_PER_MS, NS_PER_S);
}

TEST(waiting_for_peers_is_no_round_trip)
{
	struct weir_hdr sent = start(TIMEOUT_MS);
	uint64_t first_wait = wait_ns();

	await_poll();
	now += NS_PER_S;
	assert_true(give_result(sent, PAYLOAD));
	sent = send_round(WEIR_OPENING_SLOT);
	assert_int_equal(wait_ns(), first_wait);

	now += NS_PER_S;
	assert_true(give_result(sent, PAYLOAD));
	send_round(1);
	assert_int_equal(wait_ns(), first_wait);
}

TEST(a_payload_is_sent_again_only_if_the_box_asks)
{
	const struct weir_status peer_late = { .missing = RANK_BIT(2) };
	const struct weir_status self_lost = { .missing = RANK_BIT(SELF) | RANK_BIT(2) };
	struct weir_hdr poll;

	start(TIMEOUT_MS);
	give_status(await_poll(), 0, peer_late);
	assert_quiet();

	poll = await_poll();
	give_status(poll, 0, self_lost);
	take(WEIR_KIND_DATA, 1);
	/* This copy of the status speaks of the time before. */
	give_status(poll, 0, self_lost);
	assert_quiet();

	give_status(await_poll(), WEIR_FLAG_READY, (struct weir_status){ 0 });
	take(WEIR_KIND_DATA, 1);
}

TEST(an_overtaken_round_is_polled_before_the_timer)
{
	struct weir_hdr sent[SLOTS + 1];

	start(TIMEOUT_MS);
	for (unsigned int slot = 2; slot <= SLOTS; slot++)
		sent[slot] = send_round(slot);
	now += 100 * NS_PER_US;
	for (unsigned int slot = 2; slot <= 4; slot++)
		assert_true(give_result(sent[slot], PAYLOAD));
	now += 100 * NS_PER_US;
	assert_quiet();

	assert_true(give_result(sent[5], PAYLOAD));
	assert_ok(tick(now));
	take(WEIR_KIND_POLL, 1);
	assert_quiet();
}

/* Other ranks may have sent other slots' rounds first, so no result need ever come. */
TEST(rounds_held_back_go_once_a_poll_is_answered)
{
	struct weir_hdr poll;

	start(TIMEOUT_MS);
	window.congestion.window = 1;
	memset(packet_payload(window_prepare(&window, 2, WEIR_LANES_ADD32)), 0, PAYLOAD);
	window_submit(&window, 2, PAYLOAD);
	poll = await_poll();
	assert_quiet();
	give_status(poll, 0, (struct weir_status){ .missing = RANK_BIT(2) });
	take(WEIR_KIND_DATA, 2);
}

TEST(only_the_awaited_result_counts)
{
	struct weir_hdr sent = start(TIMEOUT_MS), other = sent;

	assert_false(give_result(sent, 0));
	other.seq++;
	assert_false(give_result(other, PAYLOAD));
	for (other = sent; other.slot++ <= SLOTS;)
		assert_false(give_result(other, PAYLOAD));
	assert_true(give_result(sent, PAYLOAD));
	assert_int_equal(send_round(1).seq, sent.seq + 1);
	assert_false(give_result(sent, PAYLOAD));

	/* A conflict comes in the last rank's packet, whose length is its own. */
	sent = send_round(WEIR_OPENING_SLOT);
	sent.flags = WEIR_FLAG_CONFLICT;
	assert_true(give_result(sent, 0));
}

/* Answers each poll with status until answers_end, and returns the failure. */
static int play_out(struct weir_status status, uint64_t answers_end)
{
	struct iovec packet;
	int err;

	while (!(err = tick(now))) {
		while (window_take(&window, &packet, 1, now)) {
			const struct weir_hdr *hdr = packet.iov_base;

			if (hdr->prefix.kind == WEIR_KIND_POLL && now < answers_end)
				give_status(*hdr, 0, status);
		}
		assert_true(window_deadline(&window) > now);
		now = window_deadline(&window);
	}
	return err;
}

TEST(a_timeout_says_what_it_waited_for)
{
	static const struct {
		unsigned int timeout_ms;
		uint64_t missing, answers_end;
		const char *sentence;
	} rows[] = {
		{ 4000, RANK_BIT(2), UINT64_MAX, "no progress for 4000 ms, waiting for rank 2" },
		{ 1, RANK_BIT(2), UINT64_MAX, "no progress for 1 ms, waiting for rank 2" },
		{ 4000, RANK_BIT(0) | RANK_BIT(SELF) | RANK_BIT(63), UINT64_MAX,
		  "waiting for rank 0, rank 63" },
		{ 4000, RANK_BIT(SELF), UINT64_MAX, "full packets are lost" },
		{ 4000, 0, 0, "the middlebox does not answer" },
		{ 4000, RANK_BIT(2), START_NS + NS_PER_S, "the middlebox does not answer" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		const struct weir_status status = { .missing = rows[i].missing };

		start(rows[i].timeout_ms);
		assert_fails(play_out(status, rows[i].answers_end), ETIMEDOUT, rows[i].sentence);
		assert_int_equal(now - START_NS, rows[i].timeout_ms * NS_PER_MS);
	}
}

TEST(a_rank_that_did_not_run_blames_no_box)
{
	start(TIMEOUT_MS);
	give_status(await_poll(), 0, (struct weir_status){ .missing = RANK_BIT(2) });
	now += TIMEOUT_MS * NS_PER_MS;
	assert_fails(tick(now), ETIMEDOUT, "waiting for rank 2");
}

TEST(progress_renews_the_timeout)
{
	struct weir_hdr sent = start(TIMEOUT_MS);

	send_round(2);
	now += (TIMEOUT_MS - 1) * NS_PER_MS;
	assert_true(give_result(sent, PAYLOAD));
	assert_fails(play_out((struct weir_status){ 0 }, 0), ETIMEDOUT, "no progress");
	assert_int_equal(now - START_NS, (2 * TIMEOUT_MS - 1) * NS_PER_MS);
}

TEST(a_departure_fails_a_round_that_needs_the_rank)
{
	static const struct {
		struct weir_status status;
		__u8 flags;
		int code;
		const char *sentence;
	} rows[] = {
		{ { .missing = RANK_BIT(2), .left = RANK_BIT(2) },
		  0,
		  ECONNRESET,
		  "rank 2 closed the job without finishing this call" },
		{ { .missing = RANK_BIT(63), .dead = RANK_BIT(63) },
		  0,
		  ECONNRESET,
		  "rank 63 died or lost its connection" },
		{ { .missing = RANK_BIT(2) | RANK_BIT(3), .dead = RANK_BIT(3) },
		  0,
		  ECONNRESET,
		  "rank 3 died or lost its connection; also waiting for rank 2" },
		{ { .missing = RANK_BIT(2), .aborted = RANK_BIT(3) },
		  0,
		  ECANCELED,
		  "rank 3 aborted the job" },
		/* One that aborts also closes, and the abort is the cause. */
		{ { .missing = RANK_BIT(2), .left = RANK_BIT(2), .aborted = RANK_BIT(2) },
		  0,
		  ECANCELED,
		  "rank 2 aborted the job" },
		{ { 0 },
		  WEIR_FLAG_UNKNOWN,
		  ECONNRESET,
		  "the middlebox no longer knows this rank: its job was deleted, its lease ran out, or another launch took the job" },
		{ { .missing = RANK_BIT(2), .left = RANK_BIT(3), .dead = RANK_BIT(4) },
		  0,
		  0,
		  NULL },
		{ { .left = RANK_BIT(2), .aborted = RANK_BIT(3) }, WEIR_FLAG_READY, 0, NULL },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		start(TIMEOUT_MS);
		give_status(await_poll(), rows[i].flags, rows[i].status);
		assert_int_equal(tick(now), -rows[i].code);
		if (rows[i].sentence)
			assert_string_equal(last_error(), rows[i].sentence);
	}
}

TEST(the_longest_sentence_is_whole)
{
	const struct weir_status status = { .missing = UINT64_MAX, .left = UINT32_MAX };

	start(TIMEOUT_MS);
	assert_fails(play_out(status, UINT64_MAX), ECONNRESET, "rank 62, rank 63");
}

/* The box drops an opening of another length than the call that went ahead without its rank. */
TEST(a_late_ranks_repeats_do_not_delay_its_absence)
{
	struct session with_quorum = session;
	bool sent_absence = false;
	struct iovec packet;

	with_quorum.quorum = 2;
	window_free(&window);
	assert_ok(window_init(&window, &with_quorum, TIMEOUT_MS));
	now = START_NS;
	send_round(WEIR_OPENING_SLOT);
	while (!sent_absence) {
		now = window_deadline(&window);
		assert_ok(tick(now));
		while (window_take(&window, &packet, 1, now)) {
			const struct weir_hdr *hdr = packet.iov_base;

			if (hdr->prefix.kind == WEIR_KIND_POLL)
				give_status(*hdr, WEIR_FLAG_READY, (struct weir_status){ 0 });
			sent_absence |= hdr->route == WEIR_FLAG_STANDBY;
		}
	}
	assert_true(now - START_NS <= 100 * NS_PER_MS);
}

/* Takes all that is due, and returns a mask of the slots. */
static unsigned int take_all(void)
{
	struct iovec packets[SLOTS];
	unsigned int slots = 0;

	for (size_t count = window_take(&window, packets, SLOTS, now); count--;)
		slots |= 1U << ((struct weir_hdr *)packets[count].iov_base)->slot;
	return slots;
}

static void submit(unsigned int slot)
{
	memset(packet_payload(window_prepare(&window, slot, WEIR_LANES_ADD32)), 0, PAYLOAD);
	window_submit(&window, slot, PAYLOAD);
}

/* Ends a slot's round as a box on the TC path would, and submits its next. */
static void advance_by_tc(unsigned int slot)
{
	struct weir_hdr sent = *window.slots[slot].packet;

	sent.by_tc = true;
	window_use(&window, SLOTS, 2);
	assert_true(give_result(sent, PAYLOAD));
	assert_int_equal(window.batch_slots, 2);
	submit(slot);
}

TEST(a_round_waits_for_its_batchs_earlier_rounds_and_not_for_its_later_ones)
{
	settle_on(100 * NS_PER_US, TIMEOUT_MS);
	window.slots[2].seq = window.slots[1].seq;
	submit(2);
	assert_int_equal(take_all(), 1 << 2);
	advance_by_tc(2);
	assert_int_equal(take_all(), 0);
	advance_by_tc(1);
	assert_int_equal(take_all(), 1 << 1 | 1 << 2);

	/* Slot 2 is a round behind, as when its values were not ready. */
	window.slots[1].seq += 2;
	advance_by_tc(2);
	assert_int_equal(take_all(), 1 << 2);
}

TEST(an_overtaken_run_is_polled_once_until_that_shows_a_loss)
{
	const uint64_t trip_ns = 100 * NS_PER_US;
	struct weir_hdr poll;

	settle_on(trip_ns, TIMEOUT_MS);
	for (unsigned int slot = 2; slot <= SLOTS; slot++)
		send_round(slot);
	now += trip_ns;
	for (unsigned int slot = 6; slot <= SLOTS; slot++)
		assert_true(give_result(*window.slots[slot].packet, PAYLOAD));
	now += trip_ns / 2;
	assert_ok(tick(now));
	poll = take(WEIR_KIND_POLL, 5);
	assert_quiet();
	give_status(poll, 0, (struct weir_status){ .missing = RANK_BIT(SELF) });
	assert_ok(tick(now));
	assert_int_equal(take_all(), 1 << 1 | 1 << 2 | 1 << 3 | 1 << 4 | 1 << 5);
}

TEST(a_result_counts_as_lost_only_if_its_second_copy_is_the_first_to_come)
{
	for (__u8 flags = 0; flags <= WEIR_FLAG_READY; flags += WEIR_FLAG_READY) {
		struct weir_hdr sent = start(TIMEOUT_MS);

		give_status(await_poll(), WEIR_FLAG_READY, (struct weir_status){});
		take(WEIR_KIND_DATA, 1);
		sent.flags = flags;
		assert_true(give_result(sent, PAYLOAD));
		assert_int_equal(window.congestion.loss_rate > 0, flags != 0);
	}
}

TEST(values_go_unchecked_only_within_memory_and_only_the_first_time)
{
	for (int in_memory = 0; in_memory <= 1; in_memory++) {
		start(TIMEOUT_MS);
		window.session.in_memory = in_memory;
		advance_by_tc(1);
		assert_int_equal(take(WEIR_KIND_DATA, 1).check == WEIR_UNCHECKED, in_memory);
		give_status(await_poll(), 0, (struct weir_status){ .missing = RANK_BIT(SELF) });
		assert_int_not_equal(take(WEIR_KIND_DATA, 1).check, WEIR_UNCHECKED);
	}
}

/* Sends a batch of five rounds, of which slot 2's is all zeros. */
static void send_with_zeros(enum weir_lanes lanes, struct iovec *packets)
{
	struct session wide = session;

	wide.payload = WEIR_MIN_PAYLOAD;
	wide.window = wide.burst = 10;
	window_free(&window);
	assert_ok(window_init(&window, &wide, TIMEOUT_MS));
	for (unsigned int slot = 1; slot <= 5; slot++) {
		memset(packet_payload(window_prepare(&window, slot, lanes)), slot != 2,
		       wide.payload);
		window_submit(&window, slot, wide.payload);
	}
	window.batch_slots = 5;
	assert_int_equal(window_take(&window, packets, SLOTS, now), 5);
}

TEST(a_batch_sends_a_few_zeros_in_full_or_else_first)
{
	struct iovec packets[SLOTS];

	send_with_zeros(WEIR_LANES_ADD64, packets);
	assert_ptr_equal(packets[1].iov_base, window.slots[2].packet);
	assert_int_equal(packets[1].iov_len, WEIR_LINE + WEIR_MIN_PAYLOAD);
	send_with_zeros(WEIR_LANES_WIDEN16, packets);
	assert_ptr_equal(packets[0].iov_base, window.slots[2].packet);
	assert_int_equal(packets[0].iov_len, WEIR_LINE);
}

TEST_MAIN()
