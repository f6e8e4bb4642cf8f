// SPDX-License-Identifier: MIT
/* Which types share a group, and how many cores each group gets. */
#include "plan/service/grouping.h"

#include "common/util.h"
#include "support/test.h"

static struct workload workload;
static struct grouping grouping;
static double score;

static void expect_counts(const unsigned int *got, unsigned int first, unsigned int second,
			  unsigned int third)
{
	assert_int_equal(got[0], first);
	assert_int_equal(got[1], second);
	assert_int_equal(got[2], third);
}

static struct grouping divide(const char *mix, unsigned int k, unsigned int cores)
{
	grouping = (struct grouping){ 0 };
	assert_ok(workload_parse(&workload, mix, 0));
	grouping_cluster(&grouping, &workload, k);
	grouping_reserve(&grouping, &workload, cores);
	assert_int_equal(grouping.count, k);
	return grouping;
}

static struct scenario scenario_of(const char *mix, unsigned int servers, unsigned int cores)
{
	assert_ok(workload_parse(&workload, mix, 0));
	return (struct scenario){
		&workload, { servers, cores, 5 * NS_PER_US, 0 }, WEIR_POLICY_AUTO, 0.8, 20000, 1
	};
}

TEST(tpcc_has_the_papers_groups)
{
	expect_counts(divide("tpcc", 3, 80).types, 2, 1, 2);
	expect_counts(divide("tpcc", 1, 80).types, 5, 0, 0);
}

TEST(equal_costs_leave_no_group_empty)
{
	expect_counts(divide("a=5us:1,b=5us:1,c=5us:1", 3, 3).types, 1, 1, 1);
}

TEST(cores_follow_time_and_frequency)
{
	expect_counts(divide("10us:50,100us:50", 2, 110).cores, 10, 100, 0);
	expect_counts(divide("10us:90,100us:10", 2, 38).cores, 18, 20, 0);
	expect_counts(divide("trimodal", 3, 111).cores, 1, 10, 100);
}

TEST(a_rare_group_still_gets_a_core)
{
	expect_counts(divide("1us:1,10ms:1000", 2, 4).cores, 1, 3, 0);
	expect_counts(divide("10us:1000000,1ms:1", 2, 4).cores, 3, 1, 0);
}

TEST(distant_costs_are_kept_apart)
{
	const struct scenario scenario = scenario_of("port-rocksdb", 2, 10);

	assert_ok(grouping_choose(&scenario, MAX_LEARNED_GROUPS, &grouping, &score));
	expect_counts(grouping.types, 1, 1, 0);
	assert_int_equal(grouping.cores[0] + grouping.cores[1], 20);
	assert_true(score < 3);
}

TEST(a_type_too_rare_to_score_keeps_its_cores)
{
	/* The scans are 14.3 cores' work, and a run has about nine of them. */
	const struct scenario scenario = scenario_of("get=12us:2000,scan=200ms:1", 2, 10);

	assert_ok(grouping_choose(&scenario, MAX_LEARNED_GROUPS, &grouping, &score));
	assert_true(grouping.cores[grouping.count - 1] >= 15);
}

TEST(groups_are_limited_by_the_cores_and_the_caller)
{
	struct scenario scenario = scenario_of("trimodal", 1, 1);

	assert_ok(grouping_choose(&scenario, MAX_LEARNED_GROUPS, &grouping, &score));
	expect_counts(grouping.types, 3, 0, 0);
	scenario.rack.cores = 16;
	assert_ok(grouping_choose(&scenario, 1, &grouping, &score));
	expect_counts(grouping.cores, 16, 0, 0);
}

TEST(an_evaluation_reports_the_scenarios_own_run)
{
	const struct scenario scenario = scenario_of("port-bimodal", 2, 4);
	struct outcome evaluated, simulated;

	assert_ok(grouping_evaluate(&scenario, &grouping, &evaluated));
	assert_ok(simulate(&scenario, &grouping, &simulated));
	assert_true(evaluated.all.mean_ns == simulated.all.mean_ns);
}

TEST_MAIN()
