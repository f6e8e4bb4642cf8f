// SPDX-License-Identifier: MIT
/* The simulator, against queueing theory and an independent model of the Pallas paper's rack. */
#include <math.h>

#include "common/util.h"
#include "plan/service/grouping.h"
#include "support/test.h"

#define REQUESTS 200000

static const struct rack paper_rack = { .servers = 8, .cores = 10, .delay_ns = 5 * NS_PER_US };

static void expect_near(const char *what, double ns, double wanted_us, double tolerance)
{
	if (!(fabs(ns / NS_PER_US / wanted_us - 1) <= tolerance))
		fail_msg("%s is %.1f us, not %.1f", what, ns / NS_PER_US, wanted_us);
}

/* Each type has a group of its own, with cores in proportion to its work. */
static struct outcome run(const char *mix, double variation, struct rack rack,
			  enum weir_policy policy, double load)
{
	struct workload workload;
	const struct scenario scenario = { &workload, rack, policy, load, REQUESTS, 1 };
	struct grouping grouping;
	struct outcome outcome;

	assert_ok(workload_parse(&workload, mix, variation));
	grouping_cluster(&grouping, &workload, workload.count);
	grouping_reserve(&grouping, &workload, rack.servers * rack.cores);
	assert_ok(simulate(&scenario, &grouping, &outcome));
	return outcome;
}

TEST(one_core_with_fixed_times_is_md1)
{
	const double load = 0.7, wait_us = 100 * load / (2 * (1 - load));

	for (enum weir_policy policy = 0; policy < WEIR_POLICIES; policy++) {
		struct outcome got = run("100us:1", 0, (struct rack){ 1, 1, 0, 0 }, policy, load);

		expect_near("the wait", got.all.mean_ns - 100 * NS_PER_US, wait_us, 0.04);
	}
}

TEST(hashing_makes_each_core_mm1)
{
	const double load = 0.5, mean_us = 100 / (1 - load);
	struct outcome got = run("100us:1", 1, (struct rack){ 2, 4, 0, 0 }, WEIR_POLICY_HASH, load);

	expect_near("the mean", got.all.mean_ns, mean_us, 0.03);
	expect_near("p50", got.all.p50_ns, mean_us * log(2), 0.03);
	expect_near("p99", got.all.p99_ns, mean_us * log(100), 0.04);
	expect_near("p99 with no waiting", got.all.unhindered_p99_ns, 100 * log(100), 0.02);
}

/* Erlang's C formula, computed from the recurrence for his B formula. */
static double chance_of_waiting(unsigned int cores, double load)
{
	double blocked = 1;

	for (unsigned int k = 1; k <= cores; k++)
		blocked = cores * load * blocked / (k + cores * load * blocked);
	return blocked / (1 - load * (1 - blocked));
}

TEST(a_shared_queue_is_mmk)
{
	const double load = 0.75;

	for (unsigned int cores = 2; cores <= 8; cores *= 2) {
		const struct rack rack = { 1, cores, 0, 0 };
		double mean_us = 100 + 100 * chance_of_waiting(cores, load) / (cores * (1 - load));

		expect_near("jsq2's mean",
			    run("100us:1", 1, rack, WEIR_POLICY_JSQ2, load).all.mean_ns, mean_us,
			    0.04);
		expect_near("pallas's mean",
			    run("100us:1", 1, rack, WEIR_POLICY_PALLAS, load).all.mean_ns, mean_us,
			    0.04);
	}
}

TEST(the_papers_rack_has_the_ideal_tails)
{
	/* p99 at 80% load, in microseconds. */
	static const struct {
		const char *mix;
		enum weir_policy policy;
		double all, shortest;
	} rows[] = {
		{ "port-bimodal", WEIR_POLICY_HASH, 1005, 952 },
		{ "port-bimodal", WEIR_POLICY_JSQ2, 129, 46 },
		{ "port-bimodal", WEIR_POLICY_PALLAS, 119, 28 },
		{ "port-bimodal", WEIR_POLICY_AUTO, 117, 30 },
		{ "port-rocksdb", WEIR_POLICY_HASH, 6819, 6454 },
		{ "port-rocksdb", WEIR_POLICY_JSQ2, 777, 182 },
		{ "port-rocksdb", WEIR_POLICY_PALLAS, 700, 46 },
		{ "port-rocksdb", WEIR_POLICY_AUTO, 679, 46 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct outcome got = run(rows[i].mix, 0, paper_rack, rows[i].policy, 0.8);

		expect_near("p99", got.all.p99_ns, rows[i].all, 0.06);
		/* The model lends no cores between groups, so the shortest type may beat it. */
		if (weir_uses_groups(rows[i].policy))
			assert_true(got.types[0].p99_ns <= rows[i].shortest * NS_PER_US);
		else
			expect_near("the shortest type's p99", got.types[0].p99_ns,
				    rows[i].shortest, 0.12);
	}
}

TEST(an_idle_rack_adds_only_its_delay)
{
	struct outcome got = run("port-rocksdb", 0, paper_rack, WEIR_POLICY_AUTO, 0.01);

	expect_near("get", got.types[0].p99_ns, 22, 0.01);
	expect_near("scan", got.types[1].p99_ns, 660, 0.01);
	assert_true(got.score == 1);
}

TEST(a_slow_server_takes_twice_as_long)
{
	struct outcome got = run("100us:1", 0, (struct rack){ 1, 8, 0, 1 }, WEIR_POLICY_JSQ2, 0.1);

	expect_near("p50", got.all.p50_ns, 200, 0.01);
	expect_near("p99 at full speed", got.all.unhindered_p99_ns, 100, 0.01);
}

TEST(workloads_are_sorted_and_scaled)
{
	struct workload workload;

	assert_ok(workload_parse(&workload, " scan = 1 ms : 1 , 12us:3% ", 0));
	assert_int_equal(workload.count, 2);
	assert_string_equal(workload.types[0].name, "12us");
	assert_string_equal(workload.types[1].name, "scan");
	assert_true(workload.types[0].share == 0.75 && workload_mean_ns(&workload) == 259000);
}

TEST(bad_workloads_are_refused)
{
	static const char *const texts[] = {
		"",	  "10us",    "10us:",	 "10:1",    "0us:1",   "2s:1",
		"10us:0", "10us:-1", "10us:nan", "10us:1x", "10us:1,", "1us:1e308,2us:1e308"
	};
	struct workload workload;

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		assert_fails(workload_parse(&workload, texts[i], 0), EINVAL, "is no workload");
}

TEST_MAIN()
