// SPDX-License-Identifier: MIT
/* Openings that may go ahead without some ranks, and the grants in them. */
#include "common/ranks.h"
#include "control/state/map.h"
#include "support/totals.h"
#include "support/vectors.h"

#define HOUR_US 3600000000U
#define WORKERS 12

static struct test_job job;

static struct packet standby(unsigned int rank, __u32 seq)
{
	struct session session = box_session(&job.run, rank);
	struct packet packet = rank_packet(&job, rank, WEIR_KIND_OPEN);

	packet.hdr.seq = seq;
	packet.hdr.route = WEIR_FLAG_STANDBY;
	packet.length = packet_assignments_length(&session);
	return packet;
}

static struct packet arrival(unsigned int rank, __u32 seq, uint64_t held)
{
	struct packet packet = standby(rank, seq);

	packet.hdr.route = WEIR_FLAG_QUORUM;
	packet.hdr.meta.opening = (struct weir_opening){
		.call = { .count = 5, .partitions = job.run.job.size, .rank = rank },
		.arrived = RANK_BIT(rank)
	};
	((weir_word *)packet.payload)[rank] = held;
	return packet;
}

static void stand_by(uint64_t ranks, __u32 seq)
{
	for_each_rank(rank, ranks)
		expect_verdict(&job, standby(rank, seq), XDP_DROP, EVENT(signals));
}

static uint64_t grant_in(const struct packet *result, unsigned int rank)
{
	return ((const weir_word *)result->payload)[rank];
}

static void pass_deadline(void)
{
	struct weir_slot slot;

	assert_ok(map_get_locked(job.box->state.slots,
				 weir_slot_index(&job.run.job, WEIR_OPENING_SLOT), &slot));
	expect(slot.due_ns > now_ns() + HOUR_US / 2 * NS_PER_US);
	slot.due_ns = now_ns();
	assert_ok(map_set_locked(job.box->state.slots,
				 weir_slot_index(&job.run.job, WEIR_OPENING_SLOT), &slot));
}

TEST(it_takes_the_quorum_and_the_deadline)
{
	struct weir_job_counters counts;
	struct packet result;

	test_job_start(&job, *state,
		       (struct job_shape){
			       .name = "late", .size = 4, .quorum = 2, .deadline_us = HOUR_US });
	begin_row("the quorum first");
	stand_by(0xf, 0);
	expect_added(&job, arrival(2, 0, 4));
	expect_added(&job, arrival(0, 0, 1));
	stand_by(0xf, 0);
	pass_deadline();
	result = expect_result(&job, standby(2, 0));
	expect(result.hdr.flags == WEIR_FLAG_QUORUM && result.hdr.meta.opening.arrived == 5);

	begin_row("a late rank gets the same, and changes nothing");
	result = expect_retry(&job, arrival(1, 0, 2));
	expect(result.hdr.meta.opening.arrived == 5 && grant_in(&result, 2) == 4);

	begin_row("the deadline first");
	stand_by(0xf, 1);
	expect_added(&job, arrival(2, 1, 4));
	pass_deadline();
	stand_by(0xf, 1);
	expect_dropped(&job, arrival(2, 1, 4), REASON(duplicate));
	expect(expect_result(&job, arrival(3, 1, 8)).hdr.meta.opening.arrived == 12);

	assert_ok(map_sum_cpus(job.box->state.job_counts, job.run.index, &counts, sizeof(counts)));
	assert_memory_equal(counts.late, ((__u64[]){ 1, 2, 0, 1, 0 }), 5 * sizeof(__u64));
}

/* Or its last result could be overwritten before that rank has it. */
TEST(it_waits_for_a_rank_that_does_not_stand_by)
{
	test_job_start(&job, *state, (struct job_shape){ .size = 3, .quorum = 1 });
	expect_added(&job, arrival(0, 0, 1));
	stand_by(2, 0);
	expect_result(&job, standby(2, 0));
	expect_added(&job, arrival(0, 1, 1));
	stand_by(2, 1);
	expect_retry(&job, standby(2, 0));
	expect_result(&job, standby(2, 1));
}

TEST(full_coverage_needs_no_deadline)
{
	test_job_start(&job, *state,
		       (struct job_shape){ .size = 4, .quorum = 2, .deadline_us = HOUR_US });
	stand_by(0xf, 0);
	expect_added(&job, arrival(0, 0, 0xf));
	expect(expect_result(&job, arrival(1, 0, 3)).hdr.meta.opening.arrived == 3);
}

TEST(other_calls_and_conflicts_wait_for_all)
{
	struct packet other = { 0 };

	test_job_start(&job, *state, (struct job_shape){ .size = 3, .quorum = 2 });
	for (__u32 seq = 0; seq < 3; seq++) {
		begin_row("%u of them with a quorum", seq);
		stand_by(7, seq);
		for (unsigned int rank = 0; rank < 3; rank++) {
			other = rank < seq ? arrival(rank, seq, 1) :
					     rank_packet(&job, rank, WEIR_KIND_OPEN);
			other.hdr.seq = seq;
			other.hdr.meta.opening.call.count = seq ? rank : 0;
			if (rank < 2)
				expect_added(&job, other);
		}
		stand_by(7, seq);
		expect(!(expect_result(&job, other).hdr.flags & WEIR_FLAG_CONFLICT) == !seq);
	}
}

TEST(a_member_speaks_only_for_its_own_ranks)
{
	struct packet both;

	test_job_start(&job, *state, (struct job_shape){ .size = 3, .quorum = 2 });
	stand_by(7, 0);
	both = arrival(0, 0, 1);
	both.hdr.meta.opening.arrived = 3;
	((weir_word *)both.payload)[1] = 2;
	expect_added(&job, both);
	expect(expect_result(&job, arrival(2, 0, 4)).hdr.meta.opening.arrived == 5);
}

TEST(a_job_without_a_quorum_refuses_these)
{
	test_job_start(&job, *state, (struct job_shape){ .size = 2 });
	expect_dropped(&job, standby(0, 0), REASON(round_mismatch));
	expect_dropped(&job, arrival(0, 0, 1), REASON(round_mismatch));
}

static uint64_t cyclic(unsigned int rank, unsigned int copies)
{
	uint64_t run = all_ranks(copies) << rank;

	return (run | run >> WORKERS) & all_ranks(WORKERS);
}

/* Those ranks arrive in a random order. Returns how many partitions are covered. */
static unsigned int play_arrivals(uint64_t ranks, unsigned int copies, __u32 seq)
{
	uint64_t held = 0, granted = 0;
	struct packet result = { 0 };

	stand_by(all_ranks(WORKERS) & ~ranks, seq);
	for (uint64_t left = ranks, draw = seq; left;) {
		unsigned int rank = (draw = vectors_mix(draw + 1)) % WORKERS;

		if (!(left & RANK_BIT(rank)))
			continue;
		left &= ~RANK_BIT(rank);
		held |= cyclic(rank, copies);
		if (left)
			expect_added(&job, arrival(rank, seq, cyclic(rank, copies)));
		else
			result = expect_result(&job, arrival(rank, seq, cyclic(rank, copies)));
	}
	for_each_rank(rank, ranks) {
		expect(!(grant_in(&result, rank) & (granted | ~cyclic(rank, copies))));
		granted |= grant_in(&result, rank);
	}
	expect(granted == held);
	return __builtin_popcountll(granted);
}

/* Every set of w ranks is as likely to come first, so the mean over all of them is exact. */
TEST(coverage_is_the_union_of_the_arrivals)
{
	static const struct {
		unsigned int copies, arrivals, per_thousand;
	} rows[] = { { 3, 3, 618 }, { 3, 6, 909 }, { 3, 9, 995 }, { 3, 10, 1000 },
		     { 1, 3, 250 }, { 1, 6, 500 }, { 1, 9, 750 } };

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		unsigned int covered = 0, sets = 0;

		begin_row("%u copies, %u arrivals", rows[i].copies, rows[i].arrivals);
		test_job_start(&job, *state,
			       (struct job_shape){ .size = WORKERS, .quorum = rows[i].arrivals });
		for (uint64_t ranks = 0; ranks <= all_ranks(WORKERS); ranks++)
			if (__builtin_popcountll(ranks) == (int)rows[i].arrivals)
				covered += play_arrivals(ranks, rows[i].copies, sets++);
		assert_int_equal((2000 * covered / (MAX(sets, 1) * WORKERS) + 1) / 2,
				 rows[i].per_thousand);
	}
}

TEST_MAIN(.before_all = box_setup, .after_all = box_teardown)
