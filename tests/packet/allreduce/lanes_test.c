// SPDX-License-Identifier: MIT
/* What a round adds up to, for each kind of lane. */
#include <math.h>

#include "support/totals.h"

#define LENGTH 256

#define XDP_WIDENED (WEIR_XDP_PAYLOAD / 2)

static struct test_job job;

TEST(every_lane_kind_at_every_size)
{
	__u32 seq = 0;

	test_job_start(&job, *state, (struct job_shape){ .size = 3 });
	for (int lanes = 0; lanes < WEIR_LANES_COUNT; lanes++) {
		if (lanes == WEIR_LANES_WIDEN16 || lanes == WEIR_LANES_FLOATING)
			continue;
		for (size_t length = 0; length <= WEIR_XDP_PAYLOAD; length += WEIR_LINE) {
			begin_row("lanes %d, %zu bytes", lanes, length);
			play_round(&job, seq++, length, lanes);
		}
	}
}

/* The first lanes are the extremes, and the others random. */
static void play_widened(unsigned int size, __u32 seq, size_t length)
{
	__u32 sums[XDP_WIDENED / sizeof(__u16)] = { 0 };
	double divisor = exp2(ceil(log2(size)));
	struct packet result = { 0 };

	for (unsigned int rank = 0; rank < size; rank++) {
		struct packet packet = rank_data(&job, rank, seq, length);

		packet.hdr.lanes = WEIR_LANES_WIDEN16;
		packet.hdr.terms = 1;
		memset(packet.payload, 0xff, 8);
		memset(packet.payload + 8, 0, 8);
		for (size_t i = 0; i < length / 2; i++)
			sums[i] += packet.payload[2 * i] | packet.payload[2 * i + 1] << 8;
		if (rank < size - 1)
			expect_added(&job, packet);
		else
			result = expect_result(&job, packet);
	}
	for (size_t i = 0; i < length / 2; i++)
		expect((result.payload[2 * i] | result.payload[2 * i + 1] << 8) ==
		       rint(sums[i] / divisor));
}

TEST(widened_lanes_are_summed_and_rounded_to_even)
{
	static const unsigned int sizes[] = { 1, 2, 3, 4, 5, 8, 9, 17, 32, 33, 64 };
	struct packet too_long;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		begin_row("%u ranks", sizes[i]);
		test_job_start(&job, *state, (struct job_shape){ .size = sizes[i] });
		play_widened(sizes[i], 0, XDP_WIDENED);
		play_widened(sizes[i], 1, WEIR_LINE);
		play_widened(sizes[i], 2, 1408);
	}
	too_long = rank_data(&job, 0, 3, XDP_WIDENED + WEIR_LINE);
	too_long.hdr.lanes = WEIR_LANES_WIDEN16;
	expect_dropped(&job, too_long, REASON(malformed));
}

static double real_of_float16(__u16 bits)
{
	int exponent = bits >> 10 & 31;

	return (bits >> 15 ? -1 : 1) *
	       ldexp((bits & 1023) + (exponent ? 1024 : 0), MAX(exponent, 1) - 25);
}

/* Odd ranks send sums, as a host's leader does. Lanes differ in size, up to the 32 bits' limit. */
static void play_floating(unsigned int size, __u32 seq, size_t length)
{
	double sums[WEIR_MAX_FLOATING / sizeof(__u16)] = { 0 };
	struct packet result = { 0 };

	for (unsigned int rank = 0; rank < size; rank++) {
		struct packet packet = rank_data(&job, rank, seq, length);

		packet.hdr.lanes = WEIR_LANES_FLOATING;
		packet.hdr.terms = 1 + rank % 2;
		for (size_t i = 0; i < length / 2; i++) {
			__s16 lane =
				(__s16)(packet.payload[2 * i] | packet.payload[2 * i + 1] << 8);

			lane = (__s16)(rank % 2 ? (lane & 0x83ff) | (int)i % (size < 4 ? 21 : 16)
									    << 10 :
						  lane >> i % 16);
			memcpy(packet.payload + 2 * i, &lane, sizeof(lane));
			sums[i] += rank % 2 ? ldexp(real_of_float16(lane), 24) : lane;
		}
		if (rank < size - 1)
			expect_added(&job, packet);
		else
			result = expect_result(&job, packet);
	}
	for (size_t i = 0; i < length / 2; i++) {
		int dropped = sums[i] ? MAX(ilogb(sums[i]) - 10, 0) : 0;

		expect(real_of_float16(result.payload[2 * i] | result.payload[2 * i + 1] << 8) ==
		       ldexp(rint(ldexp(sums[i], -dropped)), dropped - 24));
	}
}

TEST(floating_lanes_are_summed_exactly_and_rounded_to_a_float16)
{
	static const unsigned int sizes[] = { 1, 2, 3, 9, 64 };
	struct packet too_long;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		begin_row("%u ranks", sizes[i]);
		test_job_start(&job, *state, (struct job_shape){ .size = sizes[i] });
		play_floating(sizes[i], 0, WEIR_MAX_FLOATING);
		play_floating(sizes[i], 1, WEIR_LINE);
		play_floating(sizes[i], 2, 512);
	}
	too_long = rank_data(&job, 0, 3, WEIR_MAX_FLOATING + WEIR_LINE);
	too_long.hdr.lanes = WEIR_LANES_FLOATING;
	expect_dropped(&job, too_long, REASON(malformed));
}

static void expect_pair(struct packet first, struct packet second)
{
	struct packet total = first, result;

	add_packet(&total, &second);
	expect_added(&job, first);
	result = expect_result(&job, second);
	expect_holds(&result, &total);
}

TEST(carries_stay_in_their_lane)
{
	static const __u32 edges[] = { 0, 1, INT32_MAX, 1U << 31, UINT32_MAX };
	const size_t count = ARRAY_SIZE(edges);
	__u32 seq = 0;

	test_job_start(&job, *state, (struct job_shape){ .size = 2 });
	for (int lanes = WEIR_LANES_ADD32; lanes <= WEIR_LANES_ADD64; lanes++) {
		for (size_t pair = 0; pair < count * count; pair++, seq++) {
			struct packet a = rank_data(&job, 0, seq, LENGTH);
			struct packet b = rank_data(&job, 1, seq, LENGTH);

			begin_row("lanes %d, pair %zu", lanes, pair);
			a.hdr.lanes = b.hdr.lanes = lanes;
			for (size_t i = 0; i < count * count; i++) {
				const __u32 x[] = { edges[pair / count], edges[pair % count] };
				const __u32 y[] = { edges[i / count], edges[i % count] };

				memcpy(a.payload + i * sizeof(x), x, sizeof(x));
				memcpy(b.payload + i * sizeof(y), y, sizeof(y));
			}
			expect_pair(a, b);
		}
	}
}

TEST(the_maximum_of_every_two_bytes)
{
	const size_t length = 2048;

	test_job_start(&job, *state, (struct job_shape){ .size = 2 });
	for (__u32 seq = 0; seq < 65536 / length; seq++) {
		struct packet a = rank_data(&job, 0, seq, length);
		struct packet b = rank_data(&job, 1, seq, length);

		begin_row("round %u", seq);
		a.hdr.lanes = b.hdr.lanes = WEIR_LANES_MAX8;
		for (size_t i = 0; i < length; i++) {
			a.payload[i] = (seq * length + i) >> 8;
			b.payload[i] = i;
		}
		expect_pair(a, b);
	}
}

TEST(a_header_alone_stands_for_zeros)
{
	static const struct packet zeros;
	struct packet total, result;

	test_job_start(&job, *state, (struct job_shape){ .size = 3 });
	total = rank_data(&job, 1, 0, LENGTH);
	expect_added(&job, rank_data(&job, 0, 0, 0));
	expect_added(&job, total);
	result = rank_data(&job, 2, 0, 0);
	expect_verdict(&job, result, XDP_TX, EVENT(contributions) | EVENT(signals));
	result.length = LENGTH;
	expect_verdict(&job, result, XDP_REDIRECT, EVENT(results));
	result = expect_retry(&job, result);
	expect_holds(&result, &total);

	/* What earlier rounds left in the buffer must not show. */
	play_round(&job, 1, LENGTH, WEIR_LANES_ADD32);
	play_round(&job, 2, 0, WEIR_LANES_ADD32);
	result = rank_data(&job, 0, 2, 0);
	result.length = LENGTH;
	result = expect_retry(&job, result);
	assert_memory_equal(result.payload, zeros.payload, LENGTH);
}

TEST_MAIN(.before_all = box_setup, .after_all = box_teardown)
