/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Sending a copy of a result to every member. XDP can copy a frame only by broadcasting it to a
 * devmap. A job's devmap has an entry for each seat, so each gets a copy, also where several share
 * an interface. The copies are identical, and weir_finish (devmap_egress.h) then addresses them.
 */
#pragma once

#include "allreduce/jobs.h"
#include "allreduce/lines.h"
#include "allreduce/samples.h"
#include "net/forward.h"

MAP_OF_MAPS(weir_fanouts, ARRAY, struct broadcast_devmap, WEIR_MAX_JOBS);

/* Computes the checksums that the header will need alone, and leaves the packet as it was. */
__global int prepare_notice(struct xdp_md *ctx, const struct frame *frame, struct notice *notice)
{
	struct weir_hdr *hdr = header_of(ctx, frame);
	__u32 whole_check;
	__u64 sum = 0;

	if (!hdr || !notice)
		return 0;
	whole_check = hdr->check;
	hdr->check = 0;
	notice->check = weir_check_finish(weir_check_line(WEIR_CHECK_SEED, (weir_word *)hdr));
	hdr->check = notice->check;
#pragma unroll
	for (__u32 i = 0; i < sizeof(*hdr) / sizeof(__u32); i++)
		sum += ((__u32 *)hdr)[i];
	notice->payload_sum = sum_fold(sum);
	hdr->check = whole_check;
	return 0;
}

/* Whether XDP cannot send from that interface to some member of the job. */
__global int job_needs_relay(__u32 job_index, __u32 from)
{
	const struct weir_job *job = lookup(&weir_jobs, job_index);

	for (__u32 seat = 0; job && seat < WEIR_MAX_RANKS && job->members >> seat; seat++) {
		const __u32 to = job->seat_ifindex[seat];

		/* Seats in a row often share their interface. */
		if (to && (!seat || to != job->seat_ifindex[(seat - 1) % WEIR_MAX_RANKS]) &&
		    ports_need_relay(from, to, false))
			return true;
	}
	return false;
}

__global int sample_broadcast(struct xdp_md *ctx, const struct frame *frame)
{
	const struct weir_hdr *hdr = header_of(ctx, frame);

	if (hdr && (hdr->slot + hdr->seq) % BROADCASTS_PER_SAMPLE == 0)
		take_sample(hdr, WEIR_WAY_BROADCAST);
	return 0;
}

/* The kernel skips an interface that is down without a word: see egress_count_skipped(). */
__global int expect_copies(__u32 job_index)
{
	const struct weir_job *job = lookup(&weir_jobs, job_index);

	if (job)
		add_at(offsetof(struct weir_counters, copies_due),
		       __builtin_popcountll(job->members));
	return 0;
}

/* A broadcast cannot reach lo, so the relay sends the results of a run with local members. */
static __always_inline int fan_out(struct xdp_md *ctx, const struct frame *frame, __u32 job,
				   __u64 receivers, bool has_local)
{
	struct weir_handoff *handoff = hand_off(ctx, &frame->shape, job, NULL);
	void *devmap = lookup(&weir_fanouts, job);

	if (!devmap || !handoff)
		return DROP(internal);
	handoff->notice.seats = frame->shape.payload_len > sizeof(struct weir_hdr) ? ~receivers : 0;
	if (handoff->notice.seats)
		prepare_notice(ctx, frame, &handoff->notice);
	if (has_local || (relaying(WEIR_RELAY_ALL) && job_needs_relay(job, frame->back.ifindex)))
		return XDP_PASS;
	sample_broadcast(ctx, frame);
	expect_copies(job);
	return (int)bpf_redirect_map(devmap, 0, BPF_F_BROADCAST);
}

/* The first seat from start on that is reached through ifindex, or -1. */
__global int next_seat_on(__u32 job_index, __u32 ifindex, __u32 start)
{
	const struct weir_job *job = lookup(&weir_jobs, job_index);

	if (!job)
		return -1;
	for (__u32 i = 0; i < WEIR_MAX_RANKS; i++) {
		__u32 seat = (start + i) % WEIR_MAX_RANKS;

		if (job->seat_ifindex[seat] == ifindex)
			return (int)seat;
	}
	return -1;
}

/*
 * The path for the next copy on an interface. A broadcast's copies reach each interface in a row,
 * so counting them is enough: the nth goes to the nth seat behind that interface.
 */
static __always_inline const struct weir_path *next_recipient(__u32 job, __u32 ifindex,
							      __u32 *next_seat)
{
	int seat = next_seat_on(job, ifindex, *next_seat);
	const struct weir_member *member;

	if (seat < 0)
		return NULL;
	*next_seat = seat + 1;
	member = lookup(&weir_members, member_index(job, seat));
	if (!member)
		return NULL;
	/* Without this, clang adds the offset before it tests for NULL, which is refused. */
	barrier_var(member);
	return &member->path;
}
