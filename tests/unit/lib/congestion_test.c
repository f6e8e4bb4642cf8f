// SPDX-License-Identifier: MIT
/* The congestion window, on a path with one queue that the test works out. */
#include "common/util.h"
#include "lib/udp/congestion.h"
#include "support/test.h"

#define SLOTS	  1023
#define BURST	  100
#define PACKET_NS (24 * NS_PER_US)

static struct congestion congestion;
static uint64_t sends, base_ns;

static void start(uint64_t round_trip_ns)
{
	base_ns = round_trip_ns;
	sends = 0;
	congestion_init(&congestion, &(struct session){ .window = SLOTS,
							.burst = BURST,
							.round_trip_ns = round_trip_ns });
}

static uint64_t round_trip_ns(void)
{
	return MAX(base_ns, (uint64_t)congestion.window * PACKET_NS);
}

/* Of the oldest packet in a full window, after which one more is sent. */
static struct packet_outcome next_outcome(void)
{
	uint64_t flying = (uint64_t)congestion.window;

	sends = MAX(sends + 1, flying);
	return (struct packet_outcome){ sends - flying + 1, sends, round_trip_ns() };
}

static void deliver(unsigned int packets)
{
	while (packets--)
		congestion_delivered(&congestion, next_outcome(), true);
}

static void lose(uint64_t queue_ns)
{
	for (int i = 0; i < CONGESTION_POLLS; i++)
		congestion_sample_poll(&congestion, base_ns + queue_ns);
	congestion_lost(&congestion, next_outcome());
}

TEST(it_fills_the_path_and_one_queue)
{
	const uint64_t trips[] = { 20 * NS_PER_US, NS_PER_MS, 5 * NS_PER_MS };

	for (size_t i = 0; i < ARRAY_SIZE(trips); i++) {
		start(trips[i]);
		deliver(5000);
		assert_in_range(congestion.window, trips[i] / PACKET_NS + BURST - 2,
				trips[i] / PACKET_NS + BURST + 2);
		assert_in_range(congestion_limit(&congestion, round_trip_ns(), 10),
				trips[i] / PACKET_NS + 9, trips[i] / PACKET_NS + 11);
	}
	start(NS_PER_S);
	deliver(5000);
	assert_int_equal(congestion.window, SLOTS);
}

TEST(it_grows_only_while_it_is_the_limit)
{
	double first;

	start(5 * NS_PER_MS);
	first = congestion.window;
	for (int i = 0; i < 1000; i++)
		congestion_delivered(&congestion, next_outcome(), false);
	assert_true(congestion.window == first);
}

TEST(marks_cut_it_once_a_round_trip_down_to_a_floor)
{
	struct packet_outcome outcome;

	start(20 * NS_PER_US);
	deliver(1000);
	outcome = next_outcome();
	for (; outcome.order <= outcome.sends; outcome.order++)
		congestion_marked(&congestion, outcome);
	assert_in_range(congestion.window, 69, 71);

	/* Ten round trips add about five packets. */
	deliver(11 * 72);
	assert_in_range(congestion.window, 74, 77);
	for (int i = 0; i < 2000; i++)
		congestion_marked(&congestion, next_outcome());
	assert_int_equal(congestion.window, CONGESTION_MIN_WINDOW);
}

TEST(a_loss_cuts_it_behind_a_queue_or_when_common)
{
	static const struct {
		uint64_t queue_ns;
		unsigned int one_in;
		bool cut;
	} rows[] = {
		{ 0, 50, false },
		{ 500 * NS_PER_US, 50, false },
		{ 2 * NS_PER_MS, 1000, true },
		{ 0, 5, true },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		start(20 * NS_PER_US);
		deliver(1000);
		for (int losses = 0; losses < 50; losses++) {
			deliver(rows[i].one_in);
			lose(rows[i].queue_ns);
		}
		assert_int_equal(congestion.window < BURST - 10, rows[i].cut);
	}
}

TEST(one_slow_poll_is_no_queue)
{
	start(20 * NS_PER_US);
	deliver(1000);
	lose(0);
	congestion_sample_poll(&congestion, 10 * NS_PER_MS);
	congestion_lost(&congestion, next_outcome());
	assert_true(congestion.window > BURST - 2);
}

TEST_MAIN()
