/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A packet to the aggregation port: checking who sent it, and doing what its kind asks. */
#ifndef WEIR_BPF_AGGREGATE_H
#define WEIR_BPF_AGGREGATE_H

#include "fanout.h"
#include "jobs.h"
#include "merge.h"
#include "slot.h"

/* Turns the packet into an answer of the given kind, and sends it along path. */
static __always_inline int answer(struct xdp_md *ctx, struct frame *frame, struct weir_hdr *hdr,
				  enum weir_kind kind, const struct weir_path *path)
{
	hdr->prefix.kind = kind;
	seal(ctx, frame);
	return forward(ctx, frame, path);
}

/* Adds to status what has become of one rank. */
__global int describe_rank(__u32 job, __u32 rank, struct weir_status *status)
{
	const struct weir_presence *presence = lookup(&weir_presence, member_index(job, rank));
	const struct weir_member *member = lookup(&weir_members, member_index(job, rank));
	__u64 bit = 1ULL << (rank % WEIR_MAX_RANKS);

	if (!presence || !member || !status)
		return 0;
	if (presence->left_token == member->token)
		status->left |= bit;
	if (presence->aborted_token == member->token)
		status->aborted |= bit;
	if (member->dead)
		status->dead |= bit;
	return 0;
}

static __always_inline int answer_poll(struct xdp_md *ctx, struct frame *frame,
				       struct weir_hdr *hdr, const struct weir_job *job,
				       const struct weir_member *member)
{
	struct weir_status status = {};

	/* Ranks first: one that contributes and then leaves must not seem missing and gone. */
	for (__u32 rank = 0; rank < WEIR_MAX_RANKS && rank < job->size; rank++)
		describe_rank(hdr->job, rank, &status);
	hdr->flags = 0;
	hdr->meta.status = status;
	if (!slot_describe(job->first_slot + hdr->slot, hdr))
		return DROP(stale_round);
	COUNT(signals);
	return answer(ctx, frame, hdr, WEIR_KIND_STATUS, &member->path);
}

/* These are handled here, not by the controller, so that a job can do without it. */
static __always_inline int note_presence(struct xdp_md *ctx, struct frame *frame,
					 struct weir_hdr *hdr, const struct weir_member *member)
{
	struct weir_presence *presence = lookup(&weir_presence, member_index(hdr->job, hdr->rank));

	if (!presence)
		return DROP(internal);
	COUNT(signals);
	presence->heard_ns = bpf_ktime_get_ns();
	if (hdr->prefix.kind == WEIR_KIND_ABORT)
		presence->aborted_token = hdr->token;
	if (hdr->prefix.kind != WEIR_KIND_LEAVE)
		return XDP_DROP; /* used up, not lost */
	presence->left_token = hdr->token;
	return answer(ctx, frame, hdr, WEIR_KIND_ECHO, &member->path);
}

static __always_inline int drop_for(enum slot_outcome outcome)
{
	if (outcome == SLOT_DUPLICATE)
		return DROP(duplicate);
	return outcome == SLOT_MISMATCH ? DROP(round_mismatch) : DROP(stale_round);
}

/* Answers a packet whose round is complete. */
static __always_inline int deliver(struct xdp_md *ctx, struct frame *frame, struct weir_hdr *hdr,
				   const struct weir_job *job, const struct weir_member *member,
				   struct weir_job_counters *counts)
{
	__u64 receivers = weir_receivers(hdr->route);
	enum slot_outcome outcome = slot_read(ctx, frame, job->first_slot + hdr->slot);

	if (outcome == SLOT_TOO_SHORT) {
		COUNT(signals);
		hdr->flags = WEIR_FLAG_READY;
		hdr->meta.status = (struct weir_status){};
		return answer(ctx, frame, hdr, WEIR_KIND_STATUS, &member->path);
	}
	if (outcome != SLOT_FOR_ALL && outcome != SLOT_FOR_ONE)
		return drop_for(outcome);
	hdr->prefix.kind = WEIR_KIND_RESULT;
	hdr->token = job->result_token;
	hdr->rank = 0;
	hdr->tag = 0;
	seal(ctx, frame);

	if (outcome == SLOT_FOR_ONE) {
		COUNT(retries);
		counts->retries++;
		return forward(ctx, frame, &member->path);
	}
	COUNT(results);
	counts->results++;
	counts->calls += hdr->slot == WEIR_OPENING_SLOT;
	/* An opening comes alone, and is waited for. */
	if (hdr->slot != WEIR_OPENING_SLOT && receivers == ~0ULL &&
	    pass_to_merge(ctx, frame, hdr->job))
		return XDP_PASS;
	return fan_out(ctx, frame, hdr->job, hdr->flags & WEIR_FLAG_CONFLICT ? ~0ULL : receivers);
}

static __always_inline int contribute(struct xdp_md *ctx, struct frame *frame, struct weir_hdr *hdr,
				      const struct weir_job *job, const struct weir_member *member)
{
	struct weir_job_counters *counts = lookup(&weir_job_counts, job->owner);
	const struct lanes lanes = lanes_of(hdr->lanes, job->size);
	enum slot_outcome outcome;

	if (!counts)
		return DROP(internal);
	if ((hdr->prefix.kind == WEIR_KIND_OPEN) != (hdr->slot == WEIR_OPENING_SLOT))
		return DROP(bad_slot);
	if (hdr->lanes == WEIR_LANES_WIDEN16 &&
	    frame->shape.payload_len > sizeof(*hdr) + WEIR_MAX_WIDENED)
		return DROP(malformed);

	outcome = slot_add(ctx, frame, job->first_slot + hdr->slot, lanes.tops, lanes.top);
	if (outcome == SLOT_ADDED || outcome == SLOT_COMPLETED) {
		COUNT(contributions);
		counts->contributions++;
		counts->bytes += frame->shape.payload_len - sizeof(*hdr);
	} else if (outcome != SLOT_DONE_BEFORE) {
		return drop_for(outcome);
	}
	if (outcome == SLOT_ADDED)
		return XDP_DROP; /* used up, not lost */
	return deliver(ctx, frame, hdr, job, member, counts);
}

/* A waiting worker is told that its job is gone, in no more bytes than it sent. */
static __always_inline int refuse_stranger(struct xdp_md *ctx, struct frame *frame,
					   struct weir_hdr *hdr)
{
	int verdict = DROP(bad_token);

	if (hdr->prefix.kind != WEIR_KIND_POLL && hdr->prefix.kind != WEIR_KIND_LEAVE)
		return verdict;
	hdr->flags = WEIR_FLAG_UNKNOWN;
	return answer(ctx, frame, hdr, WEIR_KIND_STATUS, &frame->back);
}

/* Whole lines, all in the first buffer, and less than a line of padding after them. */
static __always_inline bool has_valid_length(struct xdp_md *ctx, const struct frame *frame)
{
	struct bytes bytes = BYTES(ctx);
	__u64 padding = bytes.end - bytes.start - frame->ip_end;

	return frame->shape.payload_len % WEIR_LINE == 0 && frame->shape.payload_len &&
	       frame->shape.payload_len <= PACKET_LINES * WEIR_LINE && padding < WEIR_LINE;
}

__global int aggregate(struct xdp_md *ctx, struct frame *frame)
{
	const struct weir_member *member;
	const struct weir_job *job;
	struct weir_hdr *hdr;

	hdr = frame ? header_of(ctx, frame) : NULL;
	if (!hdr || hdr->prefix.magic != WEIR_MAGIC)
		return DROP(malformed);
	if (hdr->prefix.kind == WEIR_KIND_JOIN) {
		COUNT(joins);
		return XDP_PASS;
	}
	if (hdr->prefix.version != WEIR_WIRE_VERSION)
		return DROP(wire_version);
	if (!has_valid_length(ctx, frame) || !update_check(ctx, frame)) {
		/* Probes try sizes and batches that may not arrive as they were sent. */
		if (hdr->prefix.kind == WEIR_KIND_PROBE) {
			COUNT(signals);
			return XDP_DROP;
		}
		return has_valid_length(ctx, frame) ? DROP(bad_check) : DROP(malformed);
	}
	if (hdr->lanes >= WEIR_LANES_COUNT || hdr->rank >= WEIR_MAX_RANKS)
		return DROP(malformed);

	job = lookup(&weir_jobs, hdr->job);
	member = lookup(&weir_members, member_index(hdr->job, hdr->rank));
	if (!job || !member || !hdr->token || member->token != hdr->token ||
	    member->epoch != hdr->epoch || job->epoch != hdr->epoch)
		return refuse_stranger(ctx, frame, hdr);
	if (member->path.peer.port != frame->back.peer.port ||
	    !same_addr(&member->path.peer.addr, &frame->back.peer.addr))
		return DROP(wrong_source);
	if (hdr->slot >= job->held_slots)
		return DROP(bad_slot);

	switch (hdr->prefix.kind) {
	case WEIR_KIND_OPEN:
	case WEIR_KIND_DATA:
		return contribute(ctx, frame, hdr, job, member);
	case WEIR_KIND_POLL:
		return answer_poll(ctx, frame, hdr, job, member);
	case WEIR_KIND_PROBE:
		COUNT(signals);
		return answer(ctx, frame, hdr, WEIR_KIND_ECHO, &member->path);
	case WEIR_KIND_HEARTBEAT:
	case WEIR_KIND_LEAVE:
	case WEIR_KIND_ABORT:
		return note_presence(ctx, frame, hdr, member);
	default:
		return DROP(malformed);
	}
}

#endif
