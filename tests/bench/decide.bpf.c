// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The XDP program's choice of a queue, and nothing else, so that it can be timed. */
#include "service/picking.h"

/* After picking.h, which defines a hook that pick.h would otherwise leave empty. */
#include "decide.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

MAP(trials, ARRAY, __u32, struct trial, 1);

SEC("xdp")
int decide(struct xdp_md *ctx)
{
	struct weir_turns *turns = lookup(&weir_turns, 0);
	const struct trial *trial = lookup(&trials, 0);
	struct weir_pick pick = {};

	(void)ctx;
	if (!trial || !turns)
		return XDP_ABORTED;
	if (trial->policy == NO_DECISION)
		return XDP_PASS;
	pick.random = bpf_get_prandom_u32();
	pick.now = trial->now;
	pick.type = pick.random >> 31;
	pick.flow_hash = pick.random;
	pick.turn = turns->next[weir_group_of(&trial->plan, pick.type)]++;
	return choose_queue(&trial->plan, &pick, trial->policy, false) < 0 ? XDP_ABORTED : XDP_PASS;
}
