/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Telling 'weir trace' what became of a packet. The code that handles packets has no calls for
 * tracing, and so spends neither time nor stack on it. Instead this file looks at a packet before
 * and after it is handled, and works out what happened from which of this CPU's counters rose.
 */
#pragma once

#include "allreduce/tc_copies.h"
#include "allreduce/trace_rounds.h"
#include "explain.h"
#include "service/schedule.h"

static __always_inline void describe_service(struct weir_draft *draft, __u32 index)
{
	const struct weir_service *service = lookup(&weir_services, index);

	draft->service = index;
	draft->event.subject = WEIR_SUBJECT_SERVICE;
	if (service)
		copy_name(draft->event.name, service->name, WEIR_NAME_LEN);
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
		describe_aggregation(draft, bytes, payload_offset(frame), frame->shape.payload_len);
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
		trace_round(header_of(ctx, frame), draft, counters);
	trace_new_drop(draft, counters);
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

__global int trace_tc_drop(struct __sk_buff *skb, __u32 reason)
{
	struct weir_draft *draft = is_traced() ? start_draft() : NULL;

	return draft ? trace_unsent(draft, BYTES(skb), reason) : 0;
}
