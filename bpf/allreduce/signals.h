/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Packets that carry no values: polls and their answers, heartbeats, leaves and aborts. They are
 * handled here and not by the controller, so that a running job survives without it.
 */
#pragma once

#include "allreduce/uplink.h"

/* Turns the packet into an answer of the given kind, and sends it along path. */
static __always_inline int send_answer(packet_t *ctx, struct frame *frame, struct weir_hdr *hdr,
				       enum weir_kind kind, const struct weir_path *path)
{
	hdr->prefix.kind = kind;
	return send_along(ctx, frame, path);
}

/* Linux 6.1 forgets a packet pointer's bounds when an index is added, so each is made anew. */
static __always_inline void *trail_bytes(packet_t *ctx, const struct frame *frame, __u32 offset,
					 __u32 length)
{
	return packet_at(ctx, frame, sizeof(struct weir_hdr) + offset, length);
}

static __always_inline struct weir_trail *trail_of(packet_t *ctx, const struct frame *frame)
{
	return trail_bytes(ctx, frame, 0, sizeof(struct weir_trail));
}

/* The trail's entry for the box that is at this depth now, or NULL. */
static __always_inline __u8 *hop_of(packet_t *ctx, const struct frame *frame,
				    const struct weir_trail *trail)
{
	if (trail->depth >= WEIR_MAX_DEPTH)
		return NULL;
	return trail_bytes(ctx, frame, offsetof(struct weir_trail, seats) + trail->depth, 1);
}

/* The trouble that a member has reported, or WEIR_CAUSES if none. */
static __always_inline __u32 reported_cause(const struct weir_presence *presence,
					    const struct weir_member *member)
{
	__u32 cause;

	if (presence->troubled_token != member->token)
		return WEIR_CAUSES;
	cause = presence->trouble.cause;
	return weir_is_silence(cause) ? WEIR_CAUSE_DEAD : cause;
}

/* Adds to status what has become of one member, and returns any flag for it. */
__global int describe_seat(__u32 job, __u32 seat, struct weir_status *status)
{
	const struct weir_presence *presence = lookup(&weir_presence, member_index(job, seat));
	const struct weir_member *member = lookup(&weir_members, member_index(job, seat));
	__u32 cause;

	if (!presence || !member || !status || !member->token)
		return 0;
	cause = reported_cause(presence, member);
	if (cause == WEIR_CAUSE_LEFT || presence->left_token == member->token)
		status->left |= seat_bit(seat);
	if (cause == WEIR_CAUSE_ABORTED)
		status->aborted |= seat_bit(seat);
	if (cause == WEIR_CAUSE_DEAD || member->dead)
		status->dead |= seat_bit(seat);
	if (weir_has_lost_box(member, presence))
		return WEIR_FLAG_LOST_BOX;
	return cause == WEIR_CAUSE_MOVED ? WEIR_FLAG_MOVED : 0;
}

static __always_inline __u32 lowest_seat(__u64 seats)
{
	__u32 seat = 0;

	/* Without branches, which the verifier would follow one by one. */
#pragma unroll
	for (__u32 width = WEIR_MAX_RANKS / 2; width; width /= 2) {
		__u64 below = (seats >> seat & ((1ULL << width) - 1)) - 1;

		barrier_var(below);
		seat += (below >> 63) * width;
	}
	return seat;
}

/*
 * Names a rank of one of those seats in the poll's trail, so that the worker's error can. A rank
 * that a box below has named is kept, since that box knows more exactly.
 */
__global int name_culprit(packet_t *ctx, const struct frame *frame, __u32 job, __u64 seats,
			  __u32 cause)
{
	const __u32 index = member_index(job, lowest_seat(seats));
	const struct weir_presence *presence = lookup(&weir_presence, index);
	const struct weir_member *member = lookup(&weir_members, index);
	struct weir_culprit *culprit;

	if (!seats || !presence || !member || !frame)
		return 0;
	culprit = trail_bytes(ctx, frame, cause % WEIR_CAUSES * sizeof(*culprit), sizeof(*culprit));
	if (!culprit || culprit->count)
		return 0;
	if (reported_cause(presence, member) == cause)
		*culprit = (struct weir_culprit){ presence->trouble.rank, 1 };
	else
		*culprit = (struct weir_culprit){ member->rank, member->share.count };
	return 0;
}

static __always_inline void name_culprits(packet_t *ctx, const struct frame *frame,
					  const struct weir_hdr *hdr)
{
	const struct weir_status *status = &hdr->meta.status;

	name_culprit(ctx, frame, hdr->job, status->aborted, WEIR_CAUSE_ABORTED);
	name_culprit(ctx, frame, hdr->job, status->dead & status->missing, WEIR_CAUSE_DEAD);
	name_culprit(ctx, frame, hdr->job, status->left & status->missing, WEIR_CAUSE_LEFT);
	name_culprit(ctx, frame, hdr->job, status->missing & ~seat_bit(hdr->seat),
		     WEIR_CAUSE_MISSING);
}

static __always_inline int answer_poll(packet_t *ctx, struct frame *frame, struct weir_hdr *hdr,
				       const struct weir_job *job, const struct weir_member *member)
{
	struct weir_status status = {};
	struct weir_trail *trail;
	bool repairable;
	__u8 *hop;

	hdr->flags &= WEIR_FLAG_LOST_BOX;
	/*
	 * The seats are read before the slot. In the other order, a member that contributed and
	 * then left in between would seem both missing and gone, which fails the call.
	 */
	for (__u32 seat = 0; seat < WEIR_MAX_RANKS && job->members >> seat; seat++)
		hdr->flags |= describe_seat(hdr->job, seat, &status);
	hdr->meta.status = status;
	if (!slot_describe(weir_slot_index(job, hdr->slot), hdr))
		return DROP(stale_round);
	COUNT(signals);
	trail = trail_of(ctx, frame);
	if (!trail || (hdr->flags & ~WEIR_FLAG_LOST_BOX))
		return send_answer(ctx, frame, hdr, WEIR_KIND_STATUS, &member->path);

	/*
	 * If this box lacks the poller's own packet, it answers, and the poll need not go up. But
	 * the packet is not lost if a box below is still waiting, nor if it is an opening, which
	 * may be polled before it is sent.
	 */
	repairable = hdr->slot != WEIR_OPENING_SLOT && !trail->culprits[WEIR_CAUSE_MISSING].count &&
		     (hdr->meta.status.missing & seat_bit(hdr->seat));
	name_culprits(ctx, frame, hdr);
	/* Kept apart, since Linux 6.1 misses a test for NULL that clang has merged with others. */
	hop = has_parent(job) && !repairable ? hop_of(ctx, frame, trail) : NULL;
	if (!hop)
		return send_answer(ctx, frame, hdr, WEIR_KIND_STATUS, &member->path);
	*hop = hdr->seat;
	trail->depth++;
	return send_up(ctx, frame, hdr, &job->uplink);
}

/* Says that the round is ready, to which a member that gets its values replies at their length. */
static __always_inline int ask_for_carrier(packet_t *ctx, struct frame *frame, struct weir_hdr *hdr,
					   const struct weir_member *member)
{
	COUNT(signals);
	hdr->token = member->token;
	hdr->flags = WEIR_FLAG_READY;
	hdr->tag = 0;
	hdr->meta.status = (struct weir_status){};
	return send_answer(ctx, frame, hdr, WEIR_KIND_STATUS, &member->path);
}

/* The seats that get the values of the packet's round. */
static __always_inline __u64 receivers_of(const struct weir_job *job, const struct weir_hdr *hdr)
{
	const struct weir_buffer *buffer = peek_at_round(job, hdr);

	return buffer ? weir_receivers(buffer->audience) & job->members : 0;
}

/* As ask_for_carrier(), where it is the parent's packet that is too short, or that asks for one. */
static __always_inline int ask_below_for_carrier(packet_t *ctx, struct frame *frame,
						 struct weir_hdr *hdr, const struct weir_job *job)
{
	const __u64 seats = receivers_of(job, hdr);
	const struct weir_member *member;

	hdr->seat = lowest_seat(seats);
	member = lookup(&weir_members, member_index(hdr->job, hdr->seat));
	return seats && member ? ask_for_carrier(ctx, frame, hdr, member) : DROP(stale_round);
}

/*
 * Passes the parent's answer to the member that polled. If the parent lacks the partial sum or has
 * the result, the member is told that its own packet is missing, and that will carry the sum up.
 * One that gets values may have sent only a header, so it is also told to send as much as would
 * fetch them.
 */
static __always_inline int pass_status_down(packet_t *ctx, struct frame *frame,
					    struct weir_hdr *hdr, const struct weir_job *job)
{
	bool lost = (hdr->flags & WEIR_FLAG_READY) ||
		    (hdr->meta.status.missing & seat_bit(job->uplink.seat));
	struct weir_trail *trail = trail_of(ctx, frame);
	const struct weir_member *member;
	const __u8 *hop;

	if (!trail)
		return DROP(malformed);
	trail->depth--;
	hop = hop_of(ctx, frame, trail);
	if (!hop)
		return DROP(malformed);
	hdr->seat = *hop % WEIR_MAX_RANKS;
	member = lookup(&weir_members, member_index(hdr->job, hdr->seat));
	hdr->flags &= WEIR_FLAG_UNKNOWN | WEIR_FLAG_MOVED | WEIR_FLAG_DETACHED | WEIR_FLAG_LOST_BOX;
	hdr->meta.status = (struct weir_status){};
	if (!member || !member->token || !slot_describe(weir_slot_index(job, hdr->slot), hdr))
		return DROP(stale_round);
	if (lost && !(hdr->flags & ~WEIR_FLAG_LOST_BOX) && !hdr->meta.status.missing) {
		hdr->meta.status.missing = seat_bit(hdr->seat);
		if (receivers_of(job, hdr) & seat_bit(hdr->seat))
			hdr->flags |= WEIR_FLAG_READY;
	}
	COUNT(signals);
	hdr->token = member->token;
	return send_answer(ctx, frame, hdr, WEIR_KIND_STATUS, &member->path);
}

/*
 * Keeps a member's first trouble, which is the cause of any later one. Only an abort replaces it,
 * since that must also fail the ranks that are not waiting for this member.
 */
static __always_inline void record_trouble(struct weir_presence *presence,
					   const struct weir_hdr *hdr)
{
	if (hdr->meta.trouble.cause == WEIR_CAUSE_WELL) {
		if (weir_is_silence(presence->trouble.cause))
			presence->troubled_token = 0;
		return;
	}
	if (presence->troubled_token == hdr->token && hdr->meta.trouble.cause != WEIR_CAUSE_ABORTED)
		return;
	presence->trouble = hdr->meta.trouble;
	/* A full barrier, so that whoever sees the token sees the trouble. */
	__sync_lock_test_and_set(&presence->troubled_token, hdr->token);
}

static __always_inline int record_presence(packet_t *ctx, struct frame *frame, struct weir_hdr *hdr,
					   const struct weir_job *job,
					   const struct weir_member *member)
{
	struct weir_presence *presence = lookup(&weir_presence, member_index(hdr->job, hdr->seat));
	bool troubled = hdr->prefix.kind == WEIR_KIND_ABORT;

	if (!presence)
		return DROP(internal);
	COUNT(signals);
	presence->heard_ns = bpf_ktime_get_ns();
	if (hdr->prefix.kind == WEIR_KIND_LEAVE) {
		presence->left_token = hdr->token;
		return send_answer(ctx, frame, hdr, WEIR_KIND_ECHO, &member->path);
	}
	if (troubled)
		record_trouble(presence, hdr);
	else
		presence->settled = (__u64)hdr->epoch << 32 | hdr->meta.settled;
	/* Only the controller knows whether the other members are well too. */
	if (troubled && hdr->meta.trouble.cause == WEIR_CAUSE_WELL)
		return XDP_DROP;
	/* A box has no timer, so its lowest seat's heartbeats keep its own lease at the parent. */
	if (has_parent(job) && (troubled || !(job->members & (seat_bit(hdr->seat) - 1))))
		return send_up(ctx, frame, hdr, &job->uplink);
	return XDP_DROP; /* it has been recorded, so this is not counted as a drop */
}
