/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A reply from one of a service's queues, on its way back to the client. */
#pragma once

#include "proto/memcached.h"
#include "service/dispatch.h"

/* Which bond each member of an attached one belongs to. */
MAP(weir_bonds, HASH, __u32, __u32, WEIR_MAX_PORTS);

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
	key.service = (frame->back.local.port - WEIR_FIRST_TICKET_PORT) / TICKET_PORTS;
	index = bpf_map_lookup_elem(&weir_queue_ids, &key);
	queue = index ? lookup(&weir_queues, *index) : NULL;
	if (!queue)
		return NULL;
	if (same_addr(&queue->path.local.addr, &frame->back.local.addr))
		return index;
	service = lookup(&weir_services, key.service);
	return service && service->client_address == WEIR_CLIENT_SOURCE ? index : NULL;
}

/* Anyone can give a packet a server's address, but not make it arrive where that server is. */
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

/* Notes in the errand what the reply's own bytes say. */
__global int read_reply(struct xdp_md *ctx, const struct frame *frame, struct weir_errand *errand,
			const struct weir_service *service)
{
	if (!frame || !errand || !service)
		return 0;
	errand->failed =
		service->protocol == WEIR_PROTOCOL_MEMCACHED && memcached_failed(ctx, frame);
	if (service->protocol == WEIR_PROTOCOL_DNS) {
		dns_read_question(ctx, frame, &errand->question);
		errand->failed = errand->question.rcode == DNS_SERVFAIL ||
				 errand->question.rcode == DNS_REFUSED;
	}
	errand->check = reply_check(errand, service, &frame->back.local.addr);
	return 0;
}

/* For a reply that leads to no client. Returns the verdict. */
static __always_inline int unknown_reply(struct weir_errand *errand,
					 const struct weir_service *service, __u32 ticket)
{
	/* Its client may have asked the server itself, from a port that looks like a ticket's. */
	if (service->client_address == WEIR_CLIENT_SOURCE)
		return pass();
	if (id_bits(service) == SHORT_ID_BITS && ticket >= FIRST_ONE_WAY_TICKET) {
		errand->request.type = ticket - FIRST_ONE_WAY_TICKET;
		count_surprise(errand);
	}
	return DROP(unknown_reply);
}

/* Schedules anew a request that its server handed back. */
static __always_inline int reschedule(struct xdp_md *ctx, struct frame *frame,
				      struct weir_errand *errand,
				      const struct weir_service *service)
{
	/* A duplicate of the bounce would have the request run twice. */
	if (!errand->first)
		return DROP(unknown_reply);
	COUNT(bounces);
	errand->port = ANY_PORT;
	if (!RPC_SET(ctx, frame, flags, 1, WEIR_RPC_BOUNCED))
		return DROP(internal);
	return dispatch(ctx, frame, errand, service, false);
}

static __always_inline bool lost_the_race(const struct weir_errand *errand)
{
	const struct weir_request *request = &errand->request;

	if (request->copy == WEIR_COPY_CLONE)
		return !claim_win(request->original_queue, request->original_ticket, request->copy);
	return request->copy && !claim_win(errand->queue, request->ticket, request->copy);
}

__global int return_reply(struct xdp_md *ctx, struct frame *frame, __u32 queue)
{
	struct weir_errand *errand = frame ? lookup(&weir_errands, frame->resumed) : NULL;
	const struct weir_service *service;
	const struct weir_rpc_hdr *hdr;
	const struct weir_plan *plan;
	__u32 port, ticket, flags, reported;
	__u64 id;

	if (!frame || !errand)
		return DROP(internal);
	port = frame->back.local.port - WEIR_FIRST_TICKET_PORT;
	errand->service = port / TICKET_PORTS;
	service = lookup(&weir_services, errand->service);
	plan = service ? plan_of(service, errand->service) : NULL;
	if (!plan)
		return DROP(internal);
	if (!frame->resumed && !comes_from_queue(frame, queue))
		return DROP(wrong_interface);
	if (!read_field(ctx, frame, service->reply_id_at, &id))
		return DROP(short_reply);
	hdr = service->protocol == WEIR_PROTOCOL_WEIR ? rpc_header(ctx, frame) : NULL;
	flags = hdr ? hdr->flags : 0;
	reported = hdr ? bpf_ntohl(hdr->took_ns) : 0;

	errand->now = bpf_ktime_get_ns();
	errand->queue = queue;
	errand->round_trip_ns = plan->round_trip_ns;
	errand->unserved = flags & (WEIR_RPC_BOUNCE | WEIR_RPC_DECLINED);
	read_reply(ctx, frame, errand, service);
	ticket = port % TICKET_PORTS << id_bits(service) | id;
	if (id >> id_bits(service) || !recall_request(errand, ticket))
		return unknown_reply(errand, service, ticket);
	learn_from_reply(errand, plan, reported);
	find_payload_sum(ctx, frame);

	if (flags & WEIR_RPC_BOUNCE)
		return reschedule(ctx, frame, errand, service);
	if (errand->unserved || lost_the_race(errand))
		return DROP(slower_copy);
	if (!replace_field(ctx, frame, service->reply_id_at, id, errand->request.client_id) ||
	    (service->protocol == WEIR_PROTOCOL_DNS &&
	     !dns_admit_reply(ctx, frame, errand, service)))
		return DROP(internal);
	COUNT(replies);
	return forward(ctx, frame, &errand->request.client);
}
