// SPDX-License-Identifier: MIT
/* The stripes' shares, against links whose speeds are known. */
#include "common/util.h"
#include "lib/udp/weights.h"
#include "support/test.h"

#define HOSTS 8
/* A host's link, in bytes a millisecond. */
#define LINK 25000.0

static struct weights weights;
static double links[WEIR_MAX_STRIPES]; /* in units of that */

static void start(unsigned int hosts, unsigned int boxes)
{
	weights = (struct weights){ .count = hosts + boxes, .hosts = hosts };
	for (unsigned int i = 0; i < weights.count; i++) {
		weights.at[i].most_slots = i < hosts ? 63 : 127;
		links[i] = 1;
	}
	weights_start(&weights);
}

/* Makes a call that takes so many times longer than it must. Returns the least time, in vectors. */
static double call_with_pause(double pause)
{
	unsigned int slots[WEIR_MAX_STRIPES], total = 0;
	double times[WEIR_MAX_STRIPES], longest = 0;
	bool full[WEIR_MAX_STRIPES];

	for (unsigned int i = 0; i < weights.count; i++) {
		assert_in_range(weights.at[i].slots, 0, weights.at[i].most_slots);
		total += slots[i] = weights.at[i].slots;
	}
	assert_true(total);
	for (unsigned int i = 0; i < weights.count; i++) {
		double share = (double)slots[i] / total;

		times[i] = (i < weights.hosts ? 1 + (weights.hosts - 2) * share : HOSTS * share) /
			   links[i];
		longest = MAX(longest, times[i]);
	}
	for (unsigned int i = 0; i < weights.count; i++)
		full[i] = times[i] > 0.995 * longest;
	weights_update(&weights, slots, (uint32_t)(LINK / longest / pause), full);
	return longest;
}

/* After so many calls, the next hundred take on average within 2% of the best time. */
static void expect_to_settle(unsigned int calls, double best)
{
	double sum = 0;

	while (calls--)
		call_with_pause(1);
	for (int i = 0; i < 100; i++) {
		double time = call_with_pause(1);

		if (time > 1.08 * best)
			fail_msg("call %d took %.3f, and the best is %.3f", i, time, best);
		sum += time;
	}
	assert_true(sum / 100 < 1.02 * best);
}

/* BytePS's optimum for n hosts, and boxes that have k of their links. */
static double best_time(double k)
{
	const double n = HOSTS;

	return 2 * n * (n - 1) / (n * n + MIN(k, n) * (n - 2));
}

TEST(a_box_gets_the_share_that_its_link_can_carry)
{
	static const double widths[] = { 0.5, 1, 2, 4, 6, 8, 50 };

	for (size_t i = 0; i < ARRAY_SIZE(widths); i++) {
		start(HOSTS, 1);
		links[HOSTS] = widths[i];
		expect_to_settle(6, best_time(widths[i]));
	}
}

TEST(a_very_slow_box_is_left_out)
{
	start(HOSTS, 1);
	links[HOSTS] = 0.01;
	expect_to_settle(10, best_time(0));
	assert_int_equal(weights.at[HOSTS].slots, 0);
}

TEST(shares_follow_a_link_that_changes)
{
	start(HOSTS, 1);
	links[HOSTS] = 4;
	expect_to_settle(6, best_time(4));
	links[HOSTS] = 2;
	expect_to_settle(4, best_time(2));
	links[HOSTS] = 4;
	expect_to_settle(15, best_time(4));
}

TEST(unequal_boxes_get_unequal_shares)
{
	start(0, 3);
	links[1] = 2;
	links[2] = 5;
	expect_to_settle(8, HOSTS / (1 + 2 + 5.0));
}

TEST(a_slow_host_only_sends_its_own_values)
{
	start(HOSTS, 0);
	links[5] = 0.5;
	expect_to_settle(3, 2);
	assert_int_equal(weights.at[5].slots, 0);
}

TEST(equal_hosts_keep_all_their_slots_and_one_pause_changes_nothing)
{
	start(WEIR_MAX_RANKS, 0);
	for (int call = 0; call < 20; call++) {
		call_with_pause(call % 5 == 2 ? 30 : 1);
		for (unsigned int i = 0; i < weights.count; i++)
			assert_int_equal(weights.at[i].slots, weights.at[i].most_slots);
	}
}

TEST_MAIN()
