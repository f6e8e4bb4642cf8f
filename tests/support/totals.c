// SPDX-License-Identifier: MIT
#include "support/totals.h"

/* One value at a time, where the box does a word's worth at once. */
static void combine(__u8 *total, const __u8 *more, size_t length, enum weir_lanes lanes)
{
	static const struct {
		size_t width;
		char op;
	} kinds[WEIR_LANES_COUNT] = {
		[WEIR_LANES_ADD8] = { 1, '+' },	 [WEIR_LANES_ADD16] = { 2, '+' },
		[WEIR_LANES_ADD32] = { 4, '+' }, [WEIR_LANES_ADD64] = { 8, '+' },
		[WEIR_LANES_MAX8] = { 1, '>' },	 [WEIR_LANES_MAX16] = { 2, '>' },
		[WEIR_LANES_MAX32] = { 4, '>' }, [WEIR_LANES_MAX64] = { 8, '>' },
		[WEIR_LANES_OR] = { 1, '|' },	 [WEIR_LANES_XOR] = { 1, '^' },
	};
	size_t width = kinds[lanes].width;
	char op = kinds[lanes].op;

	for (size_t at = 0; at < length; at += width) {
		uint64_t a = 0, b = 0;

		memcpy(&a, total + at, width);
		memcpy(&b, more + at, width);
		a = op == '+' ? a + b : op == '>' ? MAX(a, b) : op == '|' ? a | b : a ^ b;
		memcpy(total + at, &a, width);
	}
}

static void combine_twos(__u8 *total, const __u8 *more, size_t length)
{
	for (size_t bit = 0; bit < 8 * length; bit += 2) {
		int a = total[bit / 8] >> bit % 8 & 3, b = more[bit / 8] >> bit % 8 & 3;

		total[bit / 8] += (MAX(a, b) - a) << bit % 8;
	}
}

void add_packet(struct packet *total, const struct packet *more)
{
	if (more->hdr.lanes == WEIR_LANES_MAX2)
		combine_twos(total->payload, more->payload, more->length);
	else
		combine(total->payload, more->payload, more->length, more->hdr.lanes);
	combine((__u8 *)&total->hdr.meta, (const __u8 *)&more->hdr.meta, sizeof(more->hdr.meta),
		WEIR_LANES_MAX8);
}

void expect_holds(const struct packet *result, const struct packet *total)
{
	expect(!(result->hdr.flags & ~WEIR_FLAG_READY));
	expect(!memcmp(result->payload, total->payload, result->length));
	expect(!memcmp(result->hdr.meta.words, total->hdr.meta.words, sizeof(total->hdr.meta)));
}

struct packet play_round(const struct test_job *job, __u32 seq, size_t length,
			 enum weir_lanes lanes)
{
	unsigned int size = job->run.job.size;
	struct packet total = { 0 }, result;

	for (unsigned int i = 0;; i++) {
		struct packet packet = rank_data(job, (seq % size + i) % size, seq, length);

		packet.hdr.lanes = lanes;
		fill_bytes(&packet.hdr.meta, sizeof(packet.hdr.meta), seq + 1000ULL * i);
		add_packet(&total, &packet);
		if (i == size - 1) {
			result = expect_result(job, packet);
			break;
		}
		expect_added(job, packet);
	}
	expect_holds(&result, &total);
	return result;
}
