// SPDX-License-Identifier: MIT
/*
 * BPF_PROG_TEST_RUN repeats one frame, which Weir would take for a duplicate. replay() makes each
 * repeat another packet, by overwriting the frame's headers with the next from a list, and then
 * calls the program to be timed. The only_*() programs each do one part of Weir's work.
 */
#include "replay.h"
#include "net/base.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

MAP(headers, ARRAY, __u32, struct replay_headers, REPLAY_PACKETS);
MAP(position, ARRAY, __u32, __u32, 1);
MAP(target, PROG_ARRAY, __u32, __u32, 1);

/* The only_*() programs assume IPv4 and one size, so they parse nothing and check one bound. */
#define HEADERS 42

struct packet {
	struct weir_hdr hdr;
	weir_word lines[REPLAY_PAYLOAD / WEIR_LINE][WEIR_LINE_WORDS];
};

struct slot {
	struct bpf_spin_lock lock;
	__u64 lines[REPLAY_PAYLOAD / WEIR_LINE][WEIR_LINE_WORDS];
};

MAP(slots, ARRAY, __u32, struct slot, 1 + REPLAY_WINDOW);

SEC("xdp.frags")
int replay(struct xdp_md *ctx)
{
	struct replay_headers *frame = bytes_at(BYTES(ctx), 0, sizeof(*frame));
	__u32 *next = lookup(&position, 0);
	const struct replay_headers *next_headers = next ? lookup(&headers, (*next)++) : NULL;

	if (!frame || !next_headers)
		return XDP_ABORTED;
	*frame = *next_headers;
	bpf_tail_call(ctx, &target, 0);
	return XDP_ABORTED;
}

SEC("xdp.frags")
int only_pass(struct xdp_md *ctx)
{
	(void)ctx;
	return XDP_PASS;
}

SEC("xdp.frags")
int only_add(struct xdp_md *ctx)
{
	const struct packet *packet = bytes_at(BYTES(ctx), HEADERS, sizeof(*packet));
	struct slot *slot = packet ? lookup(&slots, packet->hdr.slot) : NULL;

	if (!slot)
		return XDP_ABORTED;
	bpf_spin_lock(&slot->lock);
#pragma unroll
	for (int i = 0; i < REPLAY_PAYLOAD / WEIR_LINE; i++)
#pragma unroll
		for (int w = 0; w < WEIR_LINE_WORDS; w++)
			slot->lines[i][w] += packet->lines[i][w];
	bpf_spin_unlock(&slot->lock);
	return XDP_DROP;
}

/* The cheapest check that reads every byte, and too weak a one: see weir_check_line(). */
SEC("xdp.frags")
int only_sum(struct xdp_md *ctx)
{
	const weir_word *words = bytes_at(BYTES(ctx), HEADERS, sizeof(struct packet));
	__u64 sum = 0;

	if (!words)
		return XDP_ABORTED;
#pragma unroll
	for (unsigned int i = 0; i < sizeof(struct packet) / sizeof(*words); i++) {
		sum += words[i];
		barrier_var(sum);
	}
	return sum ? XDP_DROP : XDP_PASS;
}

SEC("xdp.frags")
int only_check(struct xdp_md *ctx)
{
	const weir_word *words = bytes_at(BYTES(ctx), HEADERS, sizeof(struct packet));
	__u64 state = WEIR_CHECK_SEED;

	if (!words)
		return XDP_ABORTED;
#pragma clang loop unroll(disable)
	for (unsigned int i = 0; i < sizeof(struct packet) / sizeof(*words); i += WEIR_LINE_WORDS)
		state = weir_check_line(state, words + i);
	return weir_check_finish(state) ? XDP_DROP : XDP_PASS;
}
