// SPDX-License-Identifier: MIT
/* How the controller shares slots out among runs that are busy, idle or stalled. */
#include "control/job/balance.h"
#include "control/job/jobs.h"
#include "control/job/pool.h"
#include "control/job/tenants.h"
#include "support/rounds.h"

#define LENGTH 128
/* Enough for a run to turn idle, and for the others to shrink and grow. */
#define PASSES 5

struct runner {
	struct test_job job;
	__u32 calls, rounds;
};

static struct runner stalled, first, second;
static const struct box *box;
static uint64_t now;
static bool has_tenant;

static void add_tenant(void **state, __u32 pages)
{
	const struct weir_tenant tenant = { .name = "team",
					    .max_ranks = 1,
					    .lease_ms = JOB_DEFAULT_LEASE_MS,
					    .jobs = TENANT_DEFAULT_JOBS,
					    .slots = pages * WEIR_PAGE_SLOTS };

	box = *state;
	now = now_ns();
	assert_int_equal(tenant_add(&box->state, &tenant, &(struct key){ 0 }), 0);
	has_tenant = true;
}

static int delete_tenant(void **state)
{
	int err = has_tenant ? tenant_delete(&box->state, "team") : 0;

	(void)state;
	has_tenant = false;
	return err;
}

static void settle(const struct runner *runner)
{
	struct packet beat = rank_packet(&runner->job, 0, WEIR_KIND_HEARTBEAT);

	beat.hdr.meta.settled = runner->calls;
	expect_dropped(&runner->job, beat, EVENT(signals));
}

static void start(struct runner *runner, const char *name)
{
	*runner = (struct runner){ 0 };
	assert_ok(tenant_make_job(&runner->job.run, &box->state, 0, name, &(struct key){ 0 }));
	test_job_start(&runner->job, box,
		       (struct job_shape){ .name = name, .size = 1, .window = WEIR_USUAL_WINDOW });
	settle(runner);
}

static void open_call(struct runner *runner)
{
	struct packet packet = rank_packet(&runner->job, 0, WEIR_KIND_OPEN);

	packet.hdr.seq = runner->calls++;
	expect_result(&runner->job, packet);
}

static void make_call(struct runner *runner)
{
	open_call(runner);
	settle(runner);
}

static void balance_once(void)
{
	now += NS_PER_S;
	assert_ok(balance_pool(&box->state, now));
}

static __u32 pages_of(struct runner *runner)
{
	assert_ok(run_load(&runner->job.run, &box->state, runner->job.run.index));
	return pool_pages_for(runner->job.run.job.held_slots);
}

TEST(busy_runs_share_evenly_what_a_stalled_one_leaves)
{
	add_tenant(state, 12);
	start(&stalled, "team/stalled");
	open_call(&stalled);
	start(&first, "team/first");
	start(&second, "team/second");
	for (int i = 0; i < PASSES; i++) {
		make_call(&first);
		make_call(&second);
		balance_once();
	}
	assert_int_equal(pages_of(&stalled), 8);
	assert_int_equal(pages_of(&first), 2);
	assert_int_equal(pages_of(&second), 2);
}

TEST(a_stalled_run_takes_none_of_the_slots_that_come_free)
{
	add_tenant(state, 8);
	start(&first, "team/first");
	start(&stalled, "team/stalled");
	open_call(&stalled);
	open_call(&first);
	for (int i = 0; i < PASSES; i++)
		balance_once();
	for (int i = 0; i < PASSES; i++) {
		make_call(&first);
		balance_once();
	}
	assert_int_equal(pages_of(&stalled), 1);
	assert_int_equal(pages_of(&first), 7);
}

TEST(a_run_in_one_long_call_is_busy)
{
	add_tenant(state, 8);
	start(&first, "team/first");
	start(&second, "team/second");
	open_call(&second);
	for (int i = 0; i < PASSES; i++) {
		expect_result(&second.job, rank_data(&second.job, 0, second.rounds++, LENGTH));
		balance_once();
	}
	assert_int_equal(pages_of(&first), 1);
	assert_int_equal(pages_of(&second), 7);
}

TEST(the_widest_run_has_all_but_the_reserve)
{
	const struct weir_job wide = { .name = "wide", .max_ranks = 1, .slots = WEIR_MAX_SLOTS };
	struct test_job *job = &first.job;
	struct packet packet;

	box = *state;
	assert_ok(MIN(job_add(&box->state, &wide, &(struct key){ 0 }), 0));
	test_job_start(
		job, box,
		(struct job_shape){ .name = wide.name, .size = 1, .window = WEIR_MAX_SLOTS });
	balance_once();
	assert_int_equal(pages_of(&first), WEIR_MAX_PAGES - POOL_RESERVE_PAGES);
	packet = rank_data(job, 0, 0, LENGTH);
	packet.hdr.slot = job->run.job.held_slots - 1;
	expect_result(job, packet);
	packet.hdr.slot++;
	expect_dropped(job, packet, REASON(bad_slot));
	assert_ok(job_delete(&box->state, wide.name));
}

TEST_MAIN(.before_all = box_setup, .after_all = box_teardown, .after_each = delete_tenant)
