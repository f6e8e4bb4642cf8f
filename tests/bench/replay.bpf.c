// SPDX-License-Identifier: MIT
/* Makes each repeat of a test run another packet, by giving it the next start from a list. */
#include "replay.h"
#include "../../bpf/base.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

MAP(starts, ARRAY, __u32, struct replay_start, REPLAY_PACKETS);
MAP(position, ARRAY, __u32, __u32, 1);
MAP(target, PROG_ARRAY, __u32, __u32, 1);

SEC("xdp.frags")
int replay(struct xdp_md *ctx)
{
	struct replay_start *frame = bytes_at(BYTES(ctx), 0, sizeof(*frame));
	__u32 *next = lookup(&position, 0);
	const struct replay_start *start = next ? lookup(&starts, (*next)++) : NULL;

	if (!frame || !start)
		return XDP_ABORTED;
	*frame = *start;
	bpf_tail_call(ctx, &target, 0);
	return XDP_ABORTED;
}

SEC("xdp.frags")
int only_pass(struct xdp_md *ctx)
{
	(void)ctx;
	return XDP_PASS;
}
