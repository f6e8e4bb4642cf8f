/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Telling 'weir trace' what became of a packet. The code that handles packets has no calls for
 * tracing, and so spends neither time nor stack on it. Instead this file looks at a packet before
 * and after it is handled, and works out what happened from which of this CPU's counters rose.
 */
#pragma once

#include "allreduce/uplink.h"
#include "explain.h"
#include "service/schedule.h"

#define DROP_REASONS	   (sizeof(struct weir_drops) / sizeof(__u64))
#define REASON(reason)	   (offsetof(struct weir_drops, reason) / sizeof(__u64))
#define MOVED(name, draft) (counters->packets.name != (draft)->before.packets.name)

static __always_inline void describe_service(struct weir_draft *draft, __u32 index)
{
	const struct weir_service *service = lookup(&weir_services, index);

	draft->service = index;
	draft->event.subject = WEIR_SUBJECT_SERVICE;
	if (service)
		copy_name(draft->event.name, service->name, WEIR_NAME_LEN);
}

/* Gives the job that the packet names, and the rank only if it came from that member's address. */
static __always_inline void describe_header(struct weir_draft *draft, const struct weir_hdr *hdr)
{
	const __u32 *below = lookup(&weir_uplinks, hdr->epoch);
	struct weir_traced_round *round = &draft->event.round;
	const struct weir_member *member;
	const struct weir_job *job;

	round->kind = hdr->prefix.kind;
	round->slot = hdr->slot;
	round->seq = hdr->seq;
	if (hdr->prefix.kind == WEIR_KIND_OPEN)
		round->call = hdr->meta.opening.call;
	draft->job = below ? *below : hdr->job;
	job = lookup(&weir_jobs, draft->job);
	if (job)
		copy_name(draft->event.name, job->name, WEIR_NAME_LEN);
	member = lookup(&weir_members, member_index(draft->job, hdr->seat % WEIR_MAX_RANKS));
	if (member && member->path.peer.port == draft->event.from.port &&
	    same_addr(&member->path.peer.addr, &draft->event.from.addr))
		round->rank = member->rank;
}

static __always_inline void describe_aggregation(struct weir_draft *draft, struct bytes bytes,
						 const struct frame *frame)
{
	const struct weir_hdr *hdr = bytes_at(bytes, payload_offset(frame), sizeof(*hdr));
	const char *name;

	draft->event.subject = WEIR_SUBJECT_JOB;
	draft->event.round.rank = WEIR_NO_RANK;
	if (!hdr || frame->shape.payload_len < sizeof(*hdr) || hdr->prefix.magic != WEIR_MAGIC ||
	    hdr->prefix.version != WEIR_WIRE_VERSION)
		return;
	if (hdr->prefix.kind != WEIR_KIND_JOIN && hdr->prefix.kind != WEIR_KIND_ANSWER) {
		describe_header(draft, hdr);
		return;
	}
	draft->event.round.kind = hdr->prefix.kind;
	name = bytes_at(bytes, payload_offset(frame) + offsetof(struct weir_join, job_name),
			WEIR_NAME_LEN);
	if (name)
		copy_name(draft->event.name, name, WEIR_NAME_LEN);
}

static __always_inline void describe_addresses(struct weir_draft *draft, const struct frame *frame)
{
	draft->event.from = frame->back.peer;
	draft->event.to = frame->back.local;
	draft->event.length = frame->shape.payload_len;
}

static __always_inline void describe_packet(struct weir_draft *draft, struct bytes bytes,
					    const struct frame *frame)
{
	const struct weir_listener *listener;

	describe_addresses(draft, frame);
	/* Linux 6.1 takes no map key from a global function's argument, so this uses the copy. */
	listener = find_listener(&draft->event.to);
	if (replying_queue(frame))
		describe_service(draft,
				 (frame->back.local.port - WEIR_FIRST_TICKET_PORT) / TICKET_PORTS);
	else if (listener && listener->kind == WEIR_LISTENER_SERVICE)
		describe_service(draft, listener->service);
	else
		describe_aggregation(draft, bytes, frame);
}

/* Returns whether to call trace_outcome() once the packet has been handled. */
__global int trace_arrival(struct xdp_md *ctx, const struct frame *frame)
{
	const struct weir_counters *counters = lookup(&weir_counters, 0);
	struct weir_errand *scratch = frame ? lookup(&weir_errands, frame->resumed) : NULL;
	struct weir_draft *draft = start_draft();

	if (!frame || !counters || !scratch || !draft)
		return false;
	draft->before = *counters;
	draft->errand = frame->resumed;
	/* So that the scratch area shows how far this packet got, and not the one before. */
	scratch->request = (struct weir_request){};
	scratch->queue = WEIR_MAX_QUEUES;
	describe_packet(draft, BYTES(ctx), frame);
	return true;
}

/* The index of the drop counter that rose, or DROP_REASONS if the packet was not dropped. */
__global int find_reason(const struct weir_drops *before, const struct weir_drops *after)
{
	if (!before || !after)
		return DROP_REASONS;
#pragma unroll
	for (__u32 i = 0; i < DROP_REASONS; i++)
		if (((const __u64 *)before)[i] != ((const __u64 *)after)[i])
			return (int)i;
	return DROP_REASONS;
}

static __always_inline void trace_result(struct weir_draft *draft, const struct weir_hdr *hdr)
{
	const struct weir_job *job = lookup(&weir_jobs, draft->job);
	struct weir_traced_round *round = &draft->event.round;

	if (!hdr || !job || round->slot != WEIR_OPENING_SLOT) {
		emit(&draft->event, WEIR_TRACE_RESULT);
		return;
	}
	round->call = hdr->meta.opening.call;
	round->conflict = hdr->flags & WEIR_FLAG_CONFLICT;
	if ((hdr->flags & (WEIR_FLAG_QUORUM | WEIR_FLAG_CONFLICT)) == WEIR_FLAG_QUORUM)
		round->late = job->members & ~hdr->meta.opening.arrived;
	emit(&draft->event, round->late ? WEIR_TRACE_QUORUM : WEIR_TRACE_CALL);
}

static __always_inline void trace_round(struct xdp_md *ctx, const struct frame *frame,
					struct weir_draft *draft,
					const struct weir_counters *counters)
{
	if (MOVED(contributions, draft) && draft->event.round.kind == WEIR_KIND_OPEN)
		emit(&draft->event, WEIR_TRACE_OPEN);
	if (MOVED(results, draft))
		trace_result(draft, header_of(ctx, frame));
	else if (MOVED(retries, draft))
		emit(&draft->event, WEIR_TRACE_RETRY);
	else if (MOVED(partials, draft))
		emit(&draft->event, WEIR_TRACE_PARTIAL);
}

static __always_inline void trace_service(struct weir_draft *draft,
					  const struct weir_counters *counters)
{
	explain_request(draft);
	if (MOVED(requests, draft)) {
		explain_choice(draft, MOVED(clones, draft));
		emit(&draft->event, MOVED(bounces, draft) ? WEIR_TRACE_BOUNCE : WEIR_TRACE_REQUEST);
	} else if (MOVED(replies, draft)) {
		emit(&draft->event, WEIR_TRACE_REPLY);
	}
}

/* A decision that could not be carried out is followed by its drop, just as both are counted. */
__global int trace_outcome(struct xdp_md *ctx, const struct frame *frame)
{
	const struct weir_counters *counters = lookup(&weir_counters, 0);
	struct weir_draft *draft = lookup(&weir_drafts, 0);

	if (!frame || !counters || !draft)
		return 0;
	if (draft->event.subject == WEIR_SUBJECT_SERVICE)
		trace_service(draft, counters);
	else
		trace_round(ctx, frame, draft, counters);
	draft->event.reason = find_reason(&draft->before.drops, &counters->drops);
	if (draft->event.reason != DROP_REASONS)
		emit(&draft->event, WEIR_TRACE_DROP);
	return 0;
}

/* A reply that leaves a server on this host. If matched, the scratch area holds its request. */
__global int trace_local_reply(const struct frame *frame, __u32 service, bool matched)
{
	struct weir_draft *draft = start_draft();

	if (!frame || !draft)
		return 0;
	describe_addresses(draft, frame);
	describe_service(draft, service);
	if (matched)
		explain_request(draft);
	return emit(&draft->event, WEIR_TRACE_REPLY);
}

/* A frame that was handed off mostly has the addresses that it came with. */
static __always_inline int trace_unsent(struct weir_draft *draft, struct bytes bytes, __u32 reason)
{
	struct frame frame = {};

	if (frame_parse(bytes, &frame))
		describe_packet(draft, bytes, &frame);
	draft->event.reason = reason;
	return emit(&draft->event, WEIR_TRACE_DROP);
}

/* These two are for the programs that finish a handoff, which look for a tracer only at a drop. */
__global int trace_finish_drop(struct xdp_md *ctx, __u32 reason)
{
	struct weir_draft *draft = is_traced() ? start_draft() : NULL;

	return draft ? trace_unsent(draft, BYTES(ctx), reason) : 0;
}

__global int trace_relay_drop(struct __sk_buff *skb, __u32 reason)
{
	struct weir_draft *draft = is_traced() ? start_draft() : NULL;

	return draft ? trace_unsent(draft, BYTES(skb), reason) : 0;
}
