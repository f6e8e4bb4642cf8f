// SPDX-License-Identifier: MIT
/* The slot engine: which packets a round lets in, and who gets its result. */
#include "common/ranks.h"
#include "control/state/map.h"
#include "support/totals.h"

#define LENGTH 256

static struct test_job job;

static struct packet play(__u32 seq)
{
	begin_row("round %u", seq);
	return play_round(&job, seq, LENGTH, WEIR_LANES_ADD32);
}

/* Only the integrity check decides, and a result always has a whole UDP checksum. */
TEST(a_retry_gets_the_result_whatever_its_udp_checksum)
{
	const int families[] = { AF_INET, AF_INET6 };

	for (size_t f = 0; f < ARRAY_SIZE(families); f++) {
		__u32 seq = 0;

		test_job_start(&job, *state,
			       (struct job_shape){ .family = families[f], .size = 2 });
		for (size_t length = 0; length <= WEIR_XDP_PAYLOAD; length += WEIR_LINE, seq++) {
			const struct frame_style style = { .checksum = seq % (CHECKSUM_WRONG + 1) };
			struct packet retry = rank_data(&job, seq % 2, seq, length), result;
			struct test_frame frame;
			struct frame_view view;

			begin_row("family %d, %zu bytes", families[f], length);
			result = play_round(&job, seq, length, WEIR_LANES_ADD32);
			result.hdr.flags |= WEIR_FLAG_READY;
			packet_seal(&result.hdr, WEIR_LINE + length);
			packet_frame(&frame, &retry, &style);
			expect_run(job.box, &frame, XDP_TX, EVENT(retries));
			view = expect_addressed(&frame, &retry.path, CHECKSUM_VALID);
			expect_payload(&view, &result, WEIR_LINE + length);
		}
	}
}

TEST(a_duplicate_is_added_once)
{
	struct packet first, other;

	test_job_start(&job, *state, (struct job_shape){ .size = 2 });
	begin_row("duplicates");
	first = other = rank_data(&job, 0, 0, LENGTH);
	other.payload[0]++;
	expect_added(&job, first);
	expect_dropped(&job, first, REASON(duplicate));
	expect_dropped(&job, other, REASON(duplicate));

	other = rank_data(&job, 1, 0, LENGTH);
	add_packet(&first, &other);
	other = expect_result(&job, other);
	expect_holds(&other, &first);
}

TEST(a_result_lasts_until_the_next_round_completes)
{
	struct packet result, again;

	test_job_start(&job, *state, (struct job_shape){ .size = 2 });
	result = play(0);
	expect_added(&job, rank_data(&job, 0, 1, LENGTH));
	again = expect_retry(&job, rank_data(&job, 1, 0, LENGTH));
	expect_holds(&again, &result);
	expect_result(&job, rank_data(&job, 1, 1, LENGTH));
	expect_dropped(&job, rank_data(&job, 1, 0, LENGTH), REASON(stale_round));
}

TEST(only_the_open_round_takes_packets)
{
	const __u32 starts[] = { 0, INT32_MAX - 1, UINT32_MAX - 1 };
	const __u32 distances[] = { 1, 2, 256, 65536, 1U << 31, -65536U, -3U, -2U };

	for (size_t s = 0; s < ARRAY_SIZE(starts); s++) {
		test_job_start(&job, *state,
			       (struct job_shape){ .size = 2, .first_seq = starts[s] });
		begin_row("before the first round, %u", starts[s]);
		expect_dropped(&job, rank_data(&job, 0, starts[s] - 1, LENGTH),
			       REASON(stale_round));
		for (__u32 seq = starts[s]; seq != starts[s] + 4; seq++) {
			struct packet result, again;

			for (size_t d = 0; d < ARRAY_SIZE(distances); d++) {
				begin_row("round %u while %u is open", seq + distances[d], seq);
				expect_dropped(&job, rank_data(&job, 0, seq + distances[d], 0),
					       REASON(stale_round));
			}
			result = play(seq);
			again = expect_retry(&job, rank_data(&job, 0, seq, LENGTH));
			expect_holds(&again, &result);
		}
	}
}

TEST(a_new_run_forgets_the_old)
{
	struct packet old;

	test_job_start(&job, *state, (struct job_shape){ .size = 2 });
	old = rank_data(&job, 1, 0, LENGTH);
	expect_added(&job, old);

	test_job_start(&job, *state, (struct job_shape){ .size = 2 });
	begin_row("an old run's packet");
	expect_dropped(&job, old, REASON(bad_token));
	old.hdr.epoch = job.run.job.epoch;
	expect_dropped(&job, old, REASON(bad_token));
	play(0);
}

TEST(a_slot_that_this_run_does_not_hold_is_refused)
{
	struct packet packet;

	test_job_start(&job, *state, (struct job_shape){ .size = 2 });
	test_job_start(&job, *state,
		       (struct job_shape){ .size = 2, .window = TEST_JOB_WINDOW - 1 });
	begin_row("beyond the window");
	packet = rank_data(&job, 0, 0, LENGTH);
	packet.hdr.slot = TEST_JOB_WINDOW;
	expect_dropped(&job, packet, REASON(bad_slot));
}

TEST(data_must_match_its_round)
{
	struct packet wider;

	test_job_start(&job, *state, (struct job_shape){ .size = 2 });
	begin_row("mismatches");
	wider = rank_data(&job, 1, 0, LENGTH);
	wider.hdr.lanes = WEIR_LANES_ADD64;
	expect_added(&job, rank_data(&job, 0, 0, LENGTH));
	expect_dropped(&job, wider, REASON(round_mismatch));
	expect_dropped(&job, rank_data(&job, 1, 0, LENGTH + WEIR_LINE), REASON(round_mismatch));
	expect_dropped(&job, rank_data(&job, 1, 0, LENGTH - WEIR_LINE), REASON(round_mismatch));
	expect_result(&job, rank_data(&job, 1, 0, LENGTH));
	/* A longer retry would read what an earlier round left in the buffer. */
	expect_dropped(&job, rank_data(&job, 0, 0, LENGTH + WEIR_LINE), REASON(round_mismatch));
}

static struct packet opening(unsigned int rank, __u32 seq, struct weir_call call, size_t length)
{
	struct packet packet = rank_data(&job, rank, seq, length);

	packet.hdr.prefix.kind = WEIR_KIND_OPEN;
	packet.hdr.slot = WEIR_OPENING_SLOT;
	packet.hdr.meta.calls[0] = call;
	packet.hdr.meta.calls[0].rank = rank;
	return packet;
}

static void expect_conflict(struct packet result, struct weir_call first, struct weir_call second)
{
	first.rank = 2;
	second.rank = 1;
	expect((result.hdr.flags & ~WEIR_FLAG_READY) == WEIR_FLAG_CONFLICT);
	expect(!memcmp(&result.hdr.meta.calls[0], &first, sizeof(first)));
	expect(!memcmp(&result.hdr.meta.calls[1], &second, sizeof(second)));
}

TEST(ranks_that_disagree_all_learn_of_it)
{
	static const struct {
		const char *name;
		struct weir_call call;
		size_t length;
		enum weir_lanes lanes;
	} rows[] = {
		{ "count", .call = { .count = 6 }, LENGTH },
		{ "count, above 2^32", .call = { .count = 5 + (1ULL << 32) }, LENGTH },
		{ "type", .call = { .count = 5, .type = 1 }, LENGTH },
		{ "operation", .call = { .count = 5, .op = 1 }, LENGTH },
		{ "collective", .call = { .count = 5, .collective = 1 }, LENGTH },
		{ "length", .call = { .count = 5 }, 0 },
		{ "lanes", .call = { .count = 5 }, LENGTH, WEIR_LANES_MAX8 },
	};
	const struct weir_call usual = { .count = 5 }, third = { .count = 77 };
	__u32 seq = 0;

	test_job_start(&job, *state, (struct job_shape){ .size = 3 });
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++, seq++) {
		struct packet odd = opening(1, seq, rows[i].call, rows[i].length);

		begin_row("another %s", rows[i].name);
		odd.hdr.lanes = rows[i].lanes;
		expect_added(&job, opening(2, seq, usual, LENGTH));
		expect_added(&job, odd);
		expect_conflict(expect_result(&job, opening(0, seq, third, WEIR_LINE)), usual,
				rows[i].call);
		expect_conflict(expect_retry(&job, odd), usual, rows[i].call);
	}

	begin_row("agreement after conflicts");
	for (__u32 end = seq + 2; seq < end; seq++) {
		struct packet total = { 0 }, packet;

		for (unsigned int rank = 0; rank < 3; rank++) {
			packet = opening(rank, seq, usual, LENGTH);
			add_packet(&total, &packet);
			if (rank < 2)
				expect_added(&job, packet);
		}
		packet = expect_result(&job, packet);
		total.hdr.meta.opening.call.rank = 0; /* the first to come */
		expect_holds(&packet, &total);
	}
}

TEST(jobs_and_slots_are_apart)
{
	static struct test_job other;
	struct packet mine, theirs;
	uint64_t slots;

	test_job_start(&job, *state, (struct job_shape){ .size = 2 });
	test_job_start(&other, *state, (struct job_shape){ .name = "other", .size = 2 });
	begin_row("two jobs");
	mine = rank_data(&job, 0, 0, LENGTH);
	mine.hdr.slot = DATA_SLOT + 1;
	expect_added(&job, mine);
	slots = slots_digest(&job);
	play_round(&other, 0, LENGTH, WEIR_LANES_ADD32);

	theirs = rank_data(&other, 1, 0, LENGTH);
	theirs.hdr.job = job.run.index;
	theirs.hdr.epoch = job.run.job.epoch;
	expect_dropped(&other, theirs, REASON(bad_token));
	expect(slots_digest(&job) == slots);

	play(0);
	expect_dropped(&job, mine, REASON(duplicate));
}

TEST(jobs_of_one_rank_and_of_the_most)
{
	const unsigned int sizes[] = { 1, 32, 33, WEIR_MAX_RANKS };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		test_job_start(&job, *state, (struct job_shape){ .size = sizes[i] });
		play(0);
		play(1);
	}
	expect_added(&job, rank_data(&job, 63, 2, LENGTH));
	expect_added(&job, rank_data(&job, 31, 2, LENGTH));
	expect_dropped(&job, rank_data(&job, 63, 2, LENGTH), REASON(duplicate));
}

TEST(a_job_counts_its_own_work)
{
	const struct weir_job_counters wanted = {
		.calls = 1, .contributions = 4, .bytes = 2 * LENGTH, .results = 2, .retries = 1
	};
	const struct weir_call call = { 0 };
	struct weir_job_counters counts;

	test_job_start(&job, *state, (struct job_shape){ .name = "counted", .size = 2 });
	play(0);
	expect_retry(&job, rank_data(&job, 0, 0, LENGTH));
	expect_added(&job, opening(0, 0, call, 0));
	expect_dropped(&job, opening(0, 0, call, 0), REASON(duplicate));
	expect_result(&job, opening(1, 0, call, 0));
	assert_ok(map_sum_cpus(job.box->state.job_counts, job.run.index, &counts, sizeof(counts)));
	assert_memory_equal(&counts, &wanted, sizeof(wanted));
}

static struct packet routed(unsigned int rank, __u32 seq, __u8 route, size_t length)
{
	struct packet packet = rank_data(&job, rank, seq, length);

	packet.hdr.route = route;
	return packet;
}

TEST(a_short_packet_that_completes_a_round_is_asked_for_a_long_one)
{
	const __u8 route = WEIR_ROUTE_FROM | 1;
	struct packet values, last;
	struct test_frame frame;

	test_job_start(&job, *state, (struct job_shape){ .size = 3 });
	values = routed(1, 0, route, LENGTH);
	expect_added(&job, routed(0, 0, route, 0));
	expect_added(&job, values);
	expect_dropped(&job, routed(2, 0, WEIR_ROUTE_TO | 1, 0), REASON(round_mismatch));
	frame = expect_verdict(&job, routed(2, 0, route, 0), XDP_TX,
			       EVENT(contributions) | EVENT(signals));
	last = packet_in(&frame, 0);
	expect(last.hdr.prefix.kind == WEIR_KIND_STATUS && last.hdr.flags == WEIR_FLAG_READY);

	/* The root needs no values, so its header does not use up the delivery. */
	expect_retry(&job, routed(1, 0, route, 0));
	frame = expect_verdict(&job, routed(2, 0, route, LENGTH), XDP_REDIRECT, EVENT(results));
	last = packet_in(&frame, LENGTH);
	expect_holds(&last, &values);
	last = expect_retry(&job, routed(0, 0, route, LENGTH));
	expect_holds(&last, &values);
}

TEST(values_for_one_rank_are_repeated_to_no_other)
{
	const __u8 route = WEIR_ROUTE_TO | 1;

	test_job_start(&job, *state, (struct job_shape){ .size = 2 });
	expect_added(&job, routed(1, 0, route, LENGTH));
	expect_result(&job, routed(0, 0, route, LENGTH));
	expect_dropped(&job, routed(0, 0, route, LENGTH), REASON(duplicate));
	expect_dropped(&job, routed(0, 0, WEIR_ROUTE_ALL, LENGTH), REASON(round_mismatch));
	expect_retry(&job, routed(0, 0, route, 0));
	expect_retry(&job, routed(1, 0, route, LENGTH));
}

TEST_MAIN(.before_all = box_setup, .after_all = box_teardown)
