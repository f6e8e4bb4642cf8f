// SPDX-License-Identifier: MIT
/* How many threads a rank asks for, and that their windows can fill a fast link. */
#include <limits.h>
#include <sched.h>
#include <stdio.h>

#include "common/util.h"
#include "lib/udp/thread_count.h"
#include "lib/udp/window.h"
#include "support/test.h"

TEST(threads_follow_the_link_and_the_cpus)
{
	static const struct {
		struct machine machine;
		unsigned int sharing_ranks, threads;
	} rows[] = {
		{ { 64, 64, 0, 100000 }, 1, 8 },
		{ { 64, 64, 0, 25000 }, 1, 2 },
		{ { 64, 64, 0, 10000 }, 1, 1 },
		{ { 64, 64, 0, 0 }, 1, 2 },
		{ { 128, 128, 0, 400000 }, 1, WEIR_MAX_THREADS },
		{ { 2, 2, 0, 100000 }, 1, 1 },
		{ { 2, 2, 8, 100000 }, 8, 1 },
		{ { 64, 0, 0, 100000 }, 1, 1 },	 /* a quota of less than one CPU */
		{ { 64, 6, 0, 100000 }, 1, 3 },	 /* a quota */
		{ { 64, 64, 0, 100000 }, 8, 4 }, /* ranks that share the CPUs, and memory */
		{ { 8, 64, 8, 100000 }, 8, 4 },	 /* the same, bound to their own CPUs */
		{ { 2, 64, 8, 100000 }, 8, 1 },
		{ { 64, 64, 4, 100000 },
		  1,
		  2 }, /* each sends for itself, on a quarter of the link */
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
		assert_int_equal(thread_count_for(&rows[i].machine, rows[i].sharing_ranks),
				 rows[i].threads);
}

TEST(the_machine_is_what_this_rank_may_use)
{
	struct machine machine;
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	assert_ok(sched_setaffinity(0, sizeof(one), &one));
	assert_ok(clearenv() || setenv("SLURM_STEP_TASKS_PER_NODE", "8(x2),4", 1));
	machine = machine_describe(-1);
	assert_true(machine.own_cpus == 1 && machine.ranks == 8 && !machine.link_mbit);
}

/* Runs the script in an empty folder, which then stands for /sys/fs/cgroup. */
static unsigned int quota_after(const char *script)
{
	char folder[] = "/tmp/weir-cgroups-XXXXXX", text[512];
	unsigned int quota;

	assert_non_null(mkdtemp(folder));
	snprintf(text, sizeof(text), "cd %s && %s", folder, script);
	assert_ok(system(text)); /* NOLINT(cert-env33-c) */
	snprintf(text, sizeof(text), "%s/list", folder);
	quota = machine_cpu_quota(text, folder);
	snprintf(text, sizeof(text), "rm -r %s", folder);
	assert_ok(system(text)); /* NOLINT(cert-env33-c) */
	return quota;
}

TEST(the_tightest_quota_counts)
{
	assert_int_equal(quota_after("true"), UINT_MAX);
	assert_int_equal(
		quota_after("printf 'nonsense\\n0:\\n0::/\\n' >list; echo max 100000 >cpu.max"),
		UINT_MAX);
	assert_int_equal(quota_after("echo 0::/ >list; echo 450000 100000 >cpu.max"), 4);
	assert_int_equal(quota_after("echo 0::/a/b >list; mkdir -p a/b; echo 6 2 >a/cpu.max;"
				     "echo 8 1 >a/b/cpu.max"),
			 3);
	assert_int_equal(
		quota_after("echo 3:cpu,cpuacct:/docker/1 >list; mkdir cpu,cpuacct; cd cpu*;"
			    "echo 20 >cpu.cfs_quota_us; echo 10 >cpu.cfs_period_us"),
		2);
}

#define FLOWS	8
#define PAYLOAD 1408
/* A full frame at 100 Gbit/s, with the gap after it. */
#define FRAME_NS 123
#define WARM_UP	 5000
#define PACKETS	 20000

/* The packets between the worker and the box and back, in the order in which they will arrive. */
static struct {
	struct flight {
		struct window *window;
		const struct weir_hdr *packet;
		uint64_t due_ns;
	} ring[FLOWS * WEIR_USUAL_WINDOW];
	size_t sent, arrived;
	uint64_t trip_ns, free_at_ns;
} path;

static void submit(struct window *window, unsigned int slot)
{
	memset(packet_payload(window_prepare(window, slot, WEIR_LANES_ADD32)), 1, PAYLOAD);
	window_submit(window, slot, PAYLOAD);
}

static void send_due(struct window *window, uint64_t now)
{
	struct iovec packets[WEIR_USUAL_WINDOW];
	size_t count = window_take(window, packets, ARRAY_SIZE(packets), now);

	for (size_t i = 0; i < count; i++) {
		path.free_at_ns = MAX(path.free_at_ns, now) + FRAME_NS;
		path.ring[path.sent++ % ARRAY_SIZE(path.ring)] =
			(struct flight){ window, packets[i].iov_base,
					 path.free_at_ns + path.trip_ns };
	}
}

/* Returns the time. */
static uint64_t take_next_result(__u8 by_tc)
{
	const struct flight flight = path.ring[path.arrived++ % ARRAY_SIZE(path.ring)];
	struct weir_hdr result[1 + PAYLOAD / WEIR_LINE] = { *flight.packet };

	assert_true(path.arrived <= path.sent);
	result->prefix.kind = WEIR_KIND_RESULT;
	result->by_tc = by_tc;
	packet_seal(result, sizeof(result));
	assert_true(window_receive(flight.window, result, sizeof(result), flight.due_ns));
	submit(flight.window, result->slot);
	send_due(flight.window, flight.due_ns);
	return flight.due_ns;
}

/* The percentage of the link that so many flows fill, if no CPU holds them back. */
static uint64_t link_filled(unsigned int flows, uint64_t trip_ns, __u8 by_tc)
{
	/* These are the terms of eight threads with a job's default slots and Linux's rmem_max. */
	const struct session session = { .payload = PAYLOAD,
					 .window = WEIR_USUAL_WINDOW,
					 .burst = 138,
					 .copied_burst = 138,
					 .round_trip_ns = trip_ns };
	struct window windows[FLOWS];
	uint64_t start_ns = 0, end_ns = 0;

	path = (typeof(path)){ .trip_ns = trip_ns };
	for (struct window *window = windows; window < windows + flows; window++) {
		assert_ok(window_init(window, &session, 1000));
		for (unsigned int slot = 1; slot <= session.window; slot++)
			submit(window, slot);
		send_due(window, NS_PER_S);
	}
	while (path.arrived < WARM_UP)
		start_ns = take_next_result(by_tc);
	while (path.arrived < WARM_UP + PACKETS)
		end_ns = take_next_result(by_tc);
	for (unsigned int i = 0; i < flows; i++)
		window_free(&windows[i]);
	return 100ULL * PACKETS * FRAME_NS / MAX(end_ns - start_ns, 1);
}

TEST(eight_flows_fill_100_gbit_where_one_cannot)
{
	for (uint64_t trip_ns = 50 * NS_PER_US; trip_ns <= 100 * NS_PER_US; trip_ns *= 2) {
		for (__u8 by_tc = 0; by_tc <= 1; by_tc++) {
			assert_in_range(link_filled(FLOWS, trip_ns, by_tc), 99, 100);
			assert_in_range(link_filled(1, trip_ns, by_tc), 10, 35);
		}
	}
}

TEST_MAIN()
