// SPDX-License-Identifier: MIT
/* Changing a run's slots while it runs, and the largest run. */
#include "common/share.h"
#include "control/job/slots.h"
#include "support/rounds.h"

#define WINDOW	  63
#define HIGH_SLOT 40
#define LENGTH	  128

static struct test_job job, other;

static void start(void **state, __u32 first_seq)
{
	test_job_start(&job, *state,
		       (struct job_shape){ .size = 2, .window = WINDOW, .first_seq = first_seq });
}

static void resize(__u32 pages)
{
	assert_ok(run_load(&job.run, &job.box->state, job.run.index));
	assert_ok(slots_resize(&job.run, pages));
}

/* Returns the window that the call is granted. */
static __u32 open_call(__u32 seq)
{
	struct packet packets[2];

	for (unsigned int rank = 0; rank < 2; rank++) {
		packets[rank] = rank_packet(&job, rank, WEIR_KIND_OPEN);
		packets[rank].hdr.seq = seq;
		packets[rank].hdr.meta.opening.window = 1000;
	}
	expect_added(&job, packets[0]);
	return expect_result(&job, packets[1]).hdr.meta.opening.window;
}

static void settle(unsigned int rank, __u32 calls)
{
	struct packet beat = rank_packet(&job, rank, WEIR_KIND_HEARTBEAT);

	beat.hdr.meta.settled = calls;
	expect_dropped(&job, beat, EVENT(signals));
}

static struct packet high_data(const struct test_job *sender, unsigned int rank, __u32 seq)
{
	struct packet packet = rank_data(sender, rank, seq, LENGTH);

	packet.hdr.slot = HIGH_SLOT;
	return packet;
}

TEST(slots_go_only_when_every_rank_has_ended_the_wider_calls)
{
	const __u32 firsts[] = { 0, UINT32_MAX };

	for (size_t i = 0; i < ARRAY_SIZE(firsts); i++) {
		__u32 seq = firsts[i];

		begin_row("from round %u", seq);
		start(state, seq);
		expect(open_call(seq) == 0);
		settle(0, seq + 1);
		settle(1, seq);
		resize(1);
		expect(job.run.job.held_slots == 1 + WINDOW);
		expect(open_call(seq + 1) == WEIR_PAGE_SLOTS - 1);
		expect_added(&job, high_data(&job, 0, seq));
		expect_result(&job, high_data(&job, 1, seq));

		resize(1);
		expect(job.run.job.held_slots == 1 + WINDOW);
		settle(1, seq + 1);
		resize(1);
		expect(job.run.job.held_slots == WEIR_PAGE_SLOTS);
		expect_dropped(&job, high_data(&job, 0, seq + 1), REASON(bad_slot));
	}
}

TEST(the_last_runs_heartbeats_settle_nothing)
{
	start(state, 0);
	settle(0, 5);
	settle(1, 5);
	start(state, 0);
	open_call(0);
	resize(1);
	expect(job.run.job.held_slots == 1 + WINDOW);
}

TEST(a_slot_comes_back_elsewhere_at_the_round_that_it_had_reached)
{
	__u32 before;

	start(state, 0);
	before = weir_slot_index(&job.run.job, HIGH_SLOT);
	expect_added(&job, high_data(&job, 0, 0));
	expect_result(&job, high_data(&job, 1, 0));
	settle(0, 0);
	settle(1, 0);
	resize(1);
	test_job_start(&other, *state,
		       (struct job_shape){ .name = "other", .size = 2, .window = WINDOW });
	expect_added(&other, high_data(&other, 0, 0));

	resize(3);
	expect(weir_slot_index(&job.run.job, HIGH_SLOT) != before);
	expect(open_call(0) == 3 * WEIR_PAGE_SLOTS - 1);
	expect_dropped(&job, high_data(&job, 0, 0), REASON(stale_round));
	expect_added(&job, high_data(&job, 0, 1));
	expect_result(&job, high_data(&job, 1, 1));
	expect_result(&other, high_data(&other, 1, 0));
	resize(4);
	expect(open_call(1) == 0);
}

TEST(growing_during_a_shrink_grants_the_slots_again)
{
	start(state, 0);
	open_call(0);
	resize(1);
	expect_added(&job, high_data(&job, 0, 0));
	resize(4);
	expect(open_call(1) == 0);
	expect_result(&job, high_data(&job, 1, 0));
}

TEST(the_most_ranks_fit_the_seats_and_make_a_round)
{
	const struct job_shape shape = { .payload = WEIR_XDP_PAYLOAD, .window = TEST_JOB_WINDOW };

	job.box = *state;
	box_reset_job(job.box, "team", &job.run);
	for (unsigned int seat = 0; seat < WEIR_MAX_RANKS; seat++) {
		const struct weir_path path = box_path(AF_INET, seat + 1, WEIR_PORT);
		struct weir_join request = { .rank = seat, .size = WEIR_MAX_SIZE };

		for (unsigned int rank = seat; rank < WEIR_MAX_SIZE; rank += WEIR_MAX_RANKS) {
			struct weir_share one = share_of(rank);

			share_add(&request.share, &one);
		}
		box_admit(&job.run, &shape, &request, &path);
	}
	for (unsigned int seat = 0; seat < WEIR_MAX_RANKS; seat++)
		job.run.members[seat].roster = job.run.job.roster;
	expect(run_is_ready(&job.run));
	box_start_run(&job.run, &shape);
	for (unsigned int seat = 1; seat < WEIR_MAX_RANKS; seat++)
		expect_added(&job, rank_data(&job, seat, 0, LENGTH));
	expect_result(&job, rank_data(&job, 0, 0, LENGTH));
}

TEST(a_seat_that_a_killed_controller_left_uncleared_fails_no_call)
{
	const struct job_shape shape = { .payload = WEIR_XDP_PAYLOAD, .window = TEST_JOB_WINDOW };
	struct weir_member stray;
	struct packet packet;

	test_job_start(&job, *state, (struct job_shape){ .size = 3 });
	packet = rank_packet(&job, 1, WEIR_KIND_ABORT);
	expect_dropped(&job, packet, EVENT(signals));
	stray = job.run.members[1];
	box_reset_job(job.box, "team", &job.run);
	job.run.members[1] = stray;
	assert_ok(run_save_member(&job.run, 1));

	/* Two hosts of two ranks. */
	for (unsigned int rank = 0; rank < 4; rank += 2) {
		const struct weir_path path = box_path(AF_INET, rank + 1, WEIR_PORT);
		struct weir_join request = { .rank = rank, .size = 4, .share = share_of(rank) };
		const struct weir_share next = share_of(rank + 1);

		share_add(&request.share, &next);
		box_admit(&job.run, &shape, &request, &path);
	}
	box_start_run(&job.run, &shape);
	packet = expect_answer(&job, rank_packet(&job, 0, WEIR_KIND_POLL), WEIR_KIND_STATUS,
			       EVENT(signals));
	expect(!packet.hdr.meta.status.aborted);
}

TEST_MAIN(.before_all = box_setup, .after_all = box_teardown)
