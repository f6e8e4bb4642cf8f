/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Adding up the packets of an allreduce. aggregate(), at the end of this file, takes each packet
 * that comes to the aggregation port. A packet with values goes this way:
 *
 *   1. lines.h verifies its integrity check, and its token must be a member's (jobs.h).
 *   2. slot.h adds it to its slot's open round, by the arithmetic in lanes.h. An opening that
 *      may go ahead without some ranks goes to quorum.h instead.
 *   3. Most packets end there. The one that completes the round is overwritten with the result.
 *   4. That goes to every member, as copies (fanout.h) or in a merged burst (merge.h). In a tree
 *      it goes up to the parent box first (uplink.h), whose result comes back through here.
 *
 * entry.h says how this one source serves both XDP and TC. Polls, heartbeats, leaves and aborts go
 * to signals.h, and joins to the controller (joins.h). The box keeps no timers and makes no
 * packets: all that it sends is a packet that it received.
 */
#pragma once

#include "allreduce/joins.h"
#include "allreduce/signals.h"

static __always_inline int drop_for(enum slot_outcome outcome)
{
	if (outcome == SLOT_DUPLICATE)
		return DROP(duplicate);
	return outcome == SLOT_MISMATCH ? DROP(round_mismatch) : DROP(stale_round);
}

static __always_inline void become_result(struct weir_hdr *hdr, const struct weir_job *job)
{
	hdr->prefix.kind = WEIR_KIND_RESULT;
	hdr->token = job->result_token;
	hdr->tag = 0;
}

/* Sends a result to every member. Those outside its audience get only its header. */
static __always_inline int publish(packet_t *ctx, struct frame *frame, const struct weir_hdr *hdr,
				   const struct weir_job *job)
{
	struct weir_job_counters *counts = lookup(&weir_job_counts, job->owner);

	if (!counts)
		return DROP(internal);
	COUNT(results);
	counts->results++;
	counts->calls += hdr->slot == WEIR_OPENING_SLOT && !job->is_flow;
	if (is_quorum_call(hdr->flags))
		count_late(job->owner, late_ranks(job, hdr));
	return send_to_members(ctx, frame, hdr, job, weir_receivers(hdr->audience));
}

/* Lengthens a header to hold its round's values. That spares a tree's links a padded packet. */
static __always_inline bool grow_to_round(packet_t *ctx, struct frame *frame,
					  const struct weir_hdr *hdr, const struct weir_job *job)
{
	const struct weir_buffer *buffer = peek_at_round(job, hdr);

	return buffer && job->shape == WEIR_SHAPE_TREE && grow_packet(ctx, frame, buffer->length);
}

/*
 * Answers a packet whose round is complete, by turning it into the result. The first that can carry
 * the result goes to all members. A later one is a retry, and goes to its sender alone.
 */
static __always_inline int deliver(packet_t *ctx, struct frame *frame, struct weir_hdr *hdr,
				   const struct weir_job *job, const struct weir_member *member,
				   struct weir_job_counters *counts)
{
	bool is_absence = weir_member_flags(hdr->route) & WEIR_FLAG_STANDBY;
	const __u32 index = weir_slot_index(job, hdr->slot);
	const bool is_box = member->traits & WEIR_TRAIT_BOX;
	enum slot_outcome outcome;

	if (hdr->slot == WEIR_OPENING_SLOT)
		slot_grant_window(job, hdr);
	outcome = slot_read(ctx, frame, index, is_box);
	if (outcome == SLOT_TOO_SHORT && grow_to_round(ctx, frame, hdr, job))
		outcome = slot_read(ctx, frame, index, is_box);
	if (outcome == SLOT_TOO_SHORT)
		return ask_for_carrier(ctx, frame, hdr, member);
	/* An absence has the length of a quorum's result, so after any other call it is stale. */
	if (outcome != SLOT_FOR_ALL && outcome != SLOT_FOR_ONE)
		return drop_for(is_absence ? SLOT_STALE : outcome);
	become_result(hdr, job);
	if (outcome == SLOT_FOR_ONE) {
		COUNT(retries);
		counts->retries++;
		hdr->flags |= WEIR_FLAG_READY;
		return send_along(ctx, frame, &member->path);
	}
	return publish(ctx, frame, hdr, job);
}

static __always_inline int send_partial(packet_t *ctx, struct frame *frame, struct weir_hdr *hdr,
					const struct weir_job *job,
					const struct weir_member *member)
{
	const __u32 index = weir_slot_index(job, hdr->slot);
	enum slot_outcome outcome = slot_read_partial(ctx, frame, index, job->uplink.seat);

	if (outcome == SLOT_TOO_SHORT && grow_to_round(ctx, frame, hdr, job))
		outcome = slot_read_partial(ctx, frame, index, job->uplink.seat);
	if (outcome == SLOT_TOO_SHORT)
		return ask_for_carrier(ctx, frame, hdr, member);
	if (outcome != SLOT_GATHERED)
		return drop_for(outcome);
	COUNT(partials);
	return send_up(ctx, frame, hdr, &job->uplink);
}

static __always_inline enum slot_outcome add_to_slot(packet_t *ctx, const struct frame *frame,
						     const struct weir_hdr *hdr,
						     const struct weir_job *job,
						     const struct weir_member *member)
{
	const struct lanes lanes =
		lanes_of(hdr->lanes,
			 member->share.count > WEIR_MAX_RANKS ? member->share.count : hdr->terms);

	if (hdr->lanes == WEIR_LANES_FLOATING)
		return slot_add_floating(ctx, frame, weir_slot_index(job, hdr->slot), lanes.tops);
	if (!(weir_member_flags(hdr->route) & (WEIR_FLAG_QUORUM | WEIR_FLAG_STANDBY)))
		return slot_add(ctx, frame, weir_slot_index(job, hdr->slot), lanes.tops, lanes.top);
	if (!weir_run_quorum(job) || hdr->slot != WEIR_OPENING_SLOT)
		return SLOT_MISMATCH;
	return slot_add_to_quorum(ctx, frame, weir_slot_index(job, WEIR_OPENING_SLOT),
				  member->share.low, job);
}

/* Even the short packets of a run with jumbo payloads go to TC, since only that has its sums. */
static __always_inline int pass_jumbo(const struct frame *frame)
{
	return has_program_behind(frame) ? XDP_PASS : DROP(too_big);
}

static __always_inline int contribute(packet_t *ctx, struct frame *frame, struct weir_hdr *hdr,
				      const struct weir_job *job, const struct weir_member *member)
{
	struct weir_job_counters *counts = lookup(&weir_job_counts, job->owner);
	enum slot_outcome outcome;

	if (!counts)
		return DROP(internal);
	if ((hdr->prefix.kind == WEIR_KIND_OPEN) != (hdr->slot == WEIR_OPENING_SLOT))
		return DROP(bad_slot);
	if (!take_for_run(ctx, job))
		return pass_jumbo(frame);
	if (frame->shape.payload_len >
	    sizeof(*hdr) + (weir_slot_bytes(job->payload) >> (hdr->lanes == WEIR_LANES_WIDEN16)))
		return DROP(malformed);
	if (hdr->lanes == WEIR_LANES_FLOATING &&
	    (frame->shape.payload_len > sizeof(*hdr) + WEIR_MAX_FLOATING ||
	     hdr->prefix.kind == WEIR_KIND_OPEN ||
	     (weir_member_flags(hdr->route) & (WEIR_FLAG_QUORUM | WEIR_FLAG_STANDBY))))
		return DROP(malformed);

	outcome = add_to_slot(ctx, frame, hdr, job, member);
	if (outcome == SLOT_ADDED || outcome == SLOT_COMPLETED || outcome == SLOT_GATHERED) {
		COUNT(contributions);
		counts->contributions++;
		counts->bytes += frame->shape.payload_len - sizeof(*hdr);
	}
	switch (outcome) {
	case SLOT_NOTED:
		COUNT(signals);
		return XDP_DROP;
	case SLOT_ADDED:
		return XDP_DROP; /* it has been added, so this is not counted as a drop */
	case SLOT_COMPLETED:
	case SLOT_DONE_BEFORE:
		return deliver(ctx, frame, hdr, job, member, counts);
	case SLOT_GATHERED:
	case SLOT_GATHERED_BEFORE:
		return send_partial(ctx, frame, hdr, job, member);
	default:
		return drop_for(outcome);
	}
}

static __always_inline bool comes_from(const struct frame *frame, const struct weir_path *path)
{
	return path->peer.port == frame->back.peer.port &&
	       same_addr(&path->peer.addr, &frame->back.peer.addr);
}

/* Handles a result or a status, which only its parent in a tree sends to a box. */
__global int handle_from_parent(packet_t *ctx, struct frame *frame)
{
	struct weir_hdr *hdr = header_of(ctx, frame);
	const __u32 *index = hdr ? lookup(&weir_uplinks, hdr->epoch) : NULL;
	const struct weir_job *job = index ? lookup(&weir_jobs, *index) : NULL;
	enum slot_outcome outcome;
	bool is_result;

	if (!job || !has_parent(job) || job->uplink.epoch != hdr->epoch)
		return DROP(bad_token);
	is_result = hdr->prefix.kind == WEIR_KIND_RESULT;
	if (hdr->token != (is_result ? job->uplink.result_token : job->uplink.token))
		return DROP(bad_token);
	if (!comes_from(frame, &job->uplink.path))
		return DROP(wrong_source);
	if (hdr->slot >= job->held_slots)
		return DROP(bad_slot);
	if (!take_for_run(ctx, job))
		return pass_jumbo(frame);
	hdr->epoch = job->epoch;
	hdr->job = *index;
	if (is_result)
		outcome = slot_store_result(ctx, frame, weir_slot_index(job, hdr->slot));
	else if (hdr->flags == WEIR_FLAG_READY && frame->shape.payload_len == sizeof(*hdr))
		outcome = SLOT_TOO_SHORT; /* it answers no poll: the parent asks for a carrier */
	else
		return pass_status_down(ctx, frame, hdr, job);

	if (is_result && outcome == SLOT_TOO_SHORT && grow_to_round(ctx, frame, hdr, job))
		outcome = slot_read(ctx, frame, weir_slot_index(job, hdr->slot), false);
	if (outcome == SLOT_TOO_SHORT)
		return ask_below_for_carrier(ctx, frame, hdr, job);
	if (outcome != SLOT_COMPLETED && outcome != SLOT_FOR_ALL)
		return drop_for(outcome == SLOT_FOR_ONE ? SLOT_DUPLICATE : outcome);
	become_result(hdr, job);
	return publish(ctx, frame, hdr, job);
}

/*
 * Drops a packet from no member. If it is a poll or a leave, its sender is told that the job is
 * gone, so that it does not wait for its timeout. The answer is no larger than the packet, so a
 * forged source address cannot amplify traffic.
 */
static __always_inline int refuse_non_member(packet_t *ctx, struct frame *frame,
					     struct weir_hdr *hdr)
{
	int verdict = DROP(bad_token);

	if (hdr->prefix.kind != WEIR_KIND_POLL && hdr->prefix.kind != WEIR_KIND_LEAVE)
		return verdict;
	hdr->flags = WEIR_FLAG_UNKNOWN;
	return send_answer(ctx, frame, hdr, WEIR_KIND_STATUS, &frame->back);
}

/* The loops in lines.h need whole lines. */
static __always_inline bool has_valid_length(packet_t *ctx, const struct frame *frame)
{
	return frame->shape.payload_len % WEIR_LINE == 0 && frame->shape.payload_len &&
	       frame->shape.payload_len <= PACKET_LINES * WEIR_LINE && is_readable(ctx, frame);
}

__global int aggregate(packet_t *ctx, struct frame *frame)
{
	const struct weir_member *member;
	const struct weir_job *job;
	struct weir_hdr *hdr;
	bool unchecked;

	hdr = header_of(ctx, frame);
	if (!hdr || hdr->prefix.magic != WEIR_MAGIC)
		return DROP(malformed);
	if (hdr->prefix.kind == WEIR_KIND_JOIN || hdr->prefix.kind == WEIR_KIND_ANSWER)
		return has_program_behind(frame) ? XDP_PASS : pass_join(frame);
	if (hdr->prefix.version != WEIR_WIRE_VERSION)
		return DROP(wire_version);
	unchecked = hdr->check == WEIR_UNCHECKED;
	if (unchecked && has_program_behind(frame))
		return XDP_PASS;
	if (!has_valid_length(ctx, frame) || !(is_verified(ctx) || update_check(ctx, frame))) {
		/* Probes try sizes and batches that may not arrive as they were sent. */
		if (hdr->prefix.kind == WEIR_KIND_PROBE) {
			COUNT(signals);
			return XDP_DROP;
		}
		if (!has_valid_length(ctx, frame))
			return has_program_behind(frame) ? XDP_PASS : DROP(malformed);
		return unchecked ? DROP(unchecked) : DROP(bad_check);
	}
	if (hdr->lanes >= WEIR_LANES_COUNT ||
	    (hdr->seat >= WEIR_MAX_RANKS && hdr->prefix.kind != WEIR_KIND_RESULT))
		return DROP(malformed);
	if (hdr->prefix.kind == WEIR_KIND_RESULT || hdr->prefix.kind == WEIR_KIND_STATUS)
		return handle_from_parent(ctx, frame);
	if (hdr->prefix.kind == WEIR_KIND_ECHO) { /* the parent's answer to a leave */
		COUNT(signals);
		return XDP_DROP;
	}
	/* Anyone may probe the path without joining, as 'weir doctor' does. */
	if (hdr->prefix.kind == WEIR_KIND_PROBE && !hdr->token) {
		COUNT(signals);
		return send_answer(ctx, frame, hdr, WEIR_KIND_ECHO, &frame->back);
	}

	job = lookup(&weir_jobs, hdr->job);
	member = lookup(&weir_members, member_index(hdr->job, hdr->seat));
	if (!job || !member || !hdr->token || member->token != hdr->token ||
	    member->epoch != hdr->epoch || job->epoch != hdr->epoch)
		return refuse_non_member(ctx, frame, hdr);
	if (!comes_from(frame, &member->path))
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
		return send_answer(ctx, frame, hdr, WEIR_KIND_ECHO, &member->path);
	case WEIR_KIND_HEARTBEAT:
	case WEIR_KIND_LEAVE:
	case WEIR_KIND_ABORT:
		return record_presence(ctx, frame, hdr, job, member);
	default:
		return DROP(malformed);
	}
}
