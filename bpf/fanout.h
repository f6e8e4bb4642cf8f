/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Sending a result to every rank. A job's devmap has an entry per rank, so a broadcast makes a copy
 * for each, also where ranks share an interface. The egress program then addresses the copies.
 */
#ifndef WEIR_BPF_FANOUT_H
#define WEIR_BPF_FANOUT_H

#include "forward.h"
#include "jobs.h"

struct fanout_devmap {
	__uint(type, BPF_MAP_TYPE_DEVMAP);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct bpf_devmap_val));
	__uint(max_entries, WEIR_MAX_RANKS);
};

/* How far one CPU has got with the copies of one broadcast on one interface. */
struct weir_cursor {
	__u32 stamp;
	__u32 next_rank;
};

MAP_OF_MAPS(weir_fanouts, struct fanout_devmap, WEIR_MAX_JOBS);
MAP(weir_cursors, PERCPU_HASH, __u32, struct weir_cursor, WEIR_MAX_PORTS);

static __always_inline int fan_out(struct xdp_md *ctx, const struct frame *frame, __u32 job)
{
	void *devmap = lookup(&weir_fanouts, job);

	if (!devmap || !hand_off(ctx, &frame->shape, job, NULL))
		return DROP(internal);
	return relaying(WEIR_RELAY_ALL) ? XDP_PASS :
					  (int)bpf_redirect_map(devmap, 0, BPF_F_BROADCAST);
}

/* The first rank from start on that is reached through ifindex, or -1. */
__global int next_rank_on(__u32 job_index, __u32 ifindex, __u32 start)
{
	const struct weir_job *job = lookup(&weir_jobs, job_index);

	if (!job)
		return -1;
	for (__u32 i = 0; i < WEIR_MAX_RANKS; i++) {
		__u32 rank = (start + i) % WEIR_MAX_RANKS;

		if (job->rank_ifindex[rank] == ifindex)
			return (int)rank;
	}
	return -1;
}

/* Copies are alike and reach an interface in a row, so the nth goes to the nth rank behind it. */
static __always_inline const struct weir_path *next_recipient(const struct weir_handoff *handoff,
							      __u32 ifindex)
{
	struct weir_cursor *cursor = lookup(&weir_cursors, ifindex);
	const struct weir_member *member;
	int rank;

	if (!cursor)
		return NULL;
	if (cursor->stamp != handoff->stamp)
		*cursor = (struct weir_cursor){ .stamp = handoff->stamp };
	rank = next_rank_on(handoff->job, ifindex, cursor->next_rank);
	if (rank < 0)
		return NULL;
	cursor->next_rank = rank + 1;
	member = lookup(&weir_members, member_index(handoff->job, rank));
	if (!member)
		return NULL;
	/* Or clang adds the offset before it tests for NULL. */
	barrier_var(member);
	return &member->path;
}

/*
 * The first redirect to an interface picks the egress program for its whole batch, so every devmap
 * entry names this one, and it lets unmarked frames through.
 */
SEC("xdp.frags/devmap")
int weir_finish(struct xdp_md *ctx)
{
	const struct mark *mark = find_mark(BYTES(ctx));
	const struct weir_handoff *handoff;
	const struct weir_path *path;
	struct shape shape;
	int growth;

	if (!mark)
		return XDP_PASS;
	handoff = find_handoff(mark);
	if (!handoff)
		return DROP(handoff_lost);
	path = handoff->job == NO_JOB ? &handoff->path :
					next_recipient(handoff, ctx->egress_ifindex);
	if (!path)
		return DROP(no_egress);

	shape = handoff->shape;
	growth = tag_growth(&shape, path);
	if (growth && bpf_xdp_adjust_head(ctx, -growth))
		return DROP(internal);
	shape.ip += growth;
	shape.udp += growth;
	return frame_write(BYTES(ctx), &shape, path) ? XDP_PASS : DROP(internal);
}

#endif
