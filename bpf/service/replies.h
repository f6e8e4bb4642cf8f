/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Recognising a remote queue's reply, and returning it to its client. */
#pragma once

#include "service/dispatch.h"

/* The index of the queue that sent this frame to the box as a reply, or NULL. */
static __always_inline __u32 *replying_queue(const struct frame *frame)
{
	const struct weir_service *service;
	const struct weir_queue *queue;
	struct weir_queue_key key;
	__u32 *index;

	if (frame->back.local.port < WEIR_FIRST_TICKET_PORT)
		return NULL;
	key.peer = frame->back.peer;
	key.service = ticket_service(frame->back.local.port);
	index = bpf_map_lookup_elem(&weir_queue_ids, &key);
	queue = index ? lookup(&weir_queues, *index) : NULL;
	if (!queue)
		return NULL;
	if (same_addr(&queue->path.local.addr, &frame->back.local.addr))
		return index;
	service = lookup(&weir_services, key.service);
	return service && service->client_address == WEIR_CLIENT_SOURCE ? index : NULL;
}

/* Whether the frame came in by the queue's interface and VLAN, which a forger cannot choose. */
__global int comes_from_queue(const struct frame *frame, __u32 index)
{
	const struct weir_queue *queue = lookup(&weir_queues, index);
	const __u32 *bond;

	if (!frame || !queue || frame->back.vlan != queue->path.vlan)
		return false;
	if (frame->back.ifindex == queue->path.ifindex)
		return true;
	bond = lookup(&weir_bonds, frame->back.ifindex);
	return bond && *bond == queue->path.ifindex;
}

/* For a reply that leads to no client. Returns the verdict. */
static __always_inline int unknown_reply(struct weir_errand *scratch,
					 const struct weir_service *service, __u32 ticket)
{
	/* The client may have asked the server directly, from a port that looks like a ticket's. */
	if (service->client_address == WEIR_CLIENT_SOURCE)
		return pass();
	if (is_one_way_ticket(service, ticket)) {
		scratch->request.type = ticket - FIRST_ONE_WAY_TICKET;
		count_unexpected_reply(scratch);
	}
	return DROP(unknown_reply);
}

/* Schedules anew a request that its server handed back. */
static __always_inline int reschedule(struct xdp_md *ctx, struct frame *frame,
				      struct weir_errand *scratch,
				      const struct weir_service *service)
{
	/* A duplicate of the bounce would have the request run twice. */
	if (!scratch->first)
		return DROP(unknown_reply);
	COUNT(bounces);
	scratch->port = ANY_PORT;
	if (!RPC_SET(ctx, frame, flags, 1, WEIR_RPC_BOUNCED))
		return DROP(internal);
	return dispatch(ctx, frame, scratch, service, false);
}

/* Whether the request was cloned, and the other copy's reply came first. */
static __always_inline bool is_slower_copy(const struct weir_errand *scratch)
{
	const struct weir_request *request = &scratch->request;

	if (request->copy == WEIR_COPY_CLONE)
		return !claim_first_reply(request->original_queue, request->original_ticket,
					  request->copy);
	return request->copy && !claim_first_reply(scratch->queue, request->ticket, request->copy);
}

__global int return_reply(struct xdp_md *ctx, struct frame *frame, __u32 queue)
{
	struct weir_errand *scratch = frame ? lookup(&weir_errands, frame->resumed) : NULL;
	const struct weir_service *service;
	const struct weir_rpc_hdr *hdr;
	const struct weir_plan *plan;
	__u32 ticket, flags, reported;
	__u64 id;

	if (!frame || !scratch)
		return DROP(internal);
	scratch->service = ticket_service(frame->back.local.port);
	service = lookup(&weir_services, scratch->service);
	plan = service ? plan_of(service, scratch->service) : NULL;
	if (!plan)
		return DROP(internal);
	if (!frame->resumed && !comes_from_queue(frame, queue))
		return DROP(wrong_interface);
	if (!read_field(ctx, frame, service->reply_id_at, &id))
		return DROP(short_reply);
	hdr = service->protocol == WEIR_PROTOCOL_WEIR ? rpc_header(ctx, frame) : NULL;
	flags = hdr ? hdr->flags : 0;
	reported = hdr ? bpf_ntohl(hdr->took_ns) : 0;

	scratch->now = bpf_ktime_get_ns();
	scratch->queue = queue;
	scratch->round_trip_ns = plan->round_trip_ns;
	scratch->unserved = flags & (WEIR_RPC_BOUNCE | WEIR_RPC_DECLINED);
	read_reply(ctx, frame, scratch, service);
	ticket = ticket_from(service, frame->back.local.port, id);
	if (id >> id_bits(service) || !match_reply(scratch, ticket))
		return unknown_reply(scratch, service, ticket);
	learn_from_reply(scratch, plan, reported);
	find_payload_sum(ctx, frame);

	if (flags & WEIR_RPC_BOUNCE)
		return reschedule(ctx, frame, scratch, service);
	if (scratch->unserved || is_slower_copy(scratch))
		return DROP(slower_copy);
	if (!replace_field(ctx, frame, service->reply_id_at, id, scratch->request.client_id) ||
	    (service->protocol == WEIR_PROTOCOL_DNS &&
	     !dns_filter_reply(ctx, frame, scratch, service)))
		return DROP(internal);
	COUNT(replies);
	return forward(ctx, frame, &scratch->request.client);
}
