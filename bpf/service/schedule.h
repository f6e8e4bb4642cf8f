/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A request to a service: what it is, whether it may go on now, and then dispatch.h. */
#pragma once

#include "proto/memcached.h"
#include "service/dispatch.h"
#include "service/kernel_path.h"
#include "service/replies.h"

__global int is_raw_write(const struct weir_service *service, __u64 value)
{
	if (!service)
		return false;
	if (service->type_at.length == 1 || value < WEIR_FIRST_WIDE_TYPE)
		return service->writes[value % WEIR_MAX_TYPES];
	for (__u32 i = 0; i < WEIR_MAX_WIDE_TYPES && service->wide_writes[i]; i++)
		if (service->wide_writes[i] == value)
			return true;
	return false;
}

/* The request's type, perhaps with TYPE_QUIET and its traits, or -1 if it has none. */
__global int request_type(struct xdp_md *ctx, const struct frame *frame, struct weir_errand *errand)
{
	const struct weir_service *service =
		errand ? lookup(&weir_services, errand->service) : NULL;
	const struct weir_rpc_hdr *hdr;
	const struct weir_plan *plan;
	__u64 value;
	__u32 type;

	if (!frame || !service)
		return -1;
	switch (service->protocol) {
	case WEIR_PROTOCOL_MEMCACHED:
		return memcached_type(ctx, frame);
	case WEIR_PROTOCOL_DNS:
		return dns_type(ctx, frame, &errand->question);
	case WEIR_PROTOCOL_WEIR:
		hdr = rpc_header(ctx, frame);
		return hdr && !hdr->flags ? hdr->type : -1;
	default:
		plan = plan_of(service, errand->service);
		if (!plan || !read_field(ctx, frame, service->type_at, &value))
			return -1;
		type = weir_raw_type(plan, value, service->type_at.length);
		if (type == WEIR_OTHER_TYPE && service->type_at.length > 1)
			note_stranger(errand->service, value);
		return (int)type |
		       (service->keeps_order && is_raw_write(service, value) ? TYPE_WRITES : 0);
	}
}

static __always_inline void count_request(const struct weir_errand *errand)
{
	struct weir_type_totals *totals = totals_of(errand->service, errand->request.type);

	if (totals)
		__sync_fetch_and_add(&totals->requests, 1);
}

/* Whichever part comes first is scheduled, and the others follow it. */
static __always_inline int dispatch_part(struct xdp_md *ctx, struct frame *frame,
					 struct weir_errand *errand,
					 const struct weir_service *service)
{
	const struct weir_queue *queue;
	int verdict;

	if (recall_placement(errand)) {
		queue = queue_of(errand->service, errand->queue);
		if (queue && weir_is_local(queue->kind))
			return steer(ctx, frame, queue);
		if (!address_request(ctx, frame, errand, service,
				     plan_of(service, errand->service)))
			return DROP(no_queue);
		return forward(ctx, frame, &errand->path);
	}
	count_request(errand);
	verdict = dispatch(ctx, frame, errand, service, false);
	if (errand->request.sent_ns)
		remember_placement(errand);
	return verdict;
}

/* Starts the errand of a request. Returns false if it has no type or id. */
__global int read_request(struct xdp_md *ctx, struct frame *frame, struct weir_errand *errand,
			  const struct weir_service *service)
{
	int type;

	if (!frame || !errand || !service)
		return false;
	type = request_type(ctx, frame, errand);
	if (type < 0 || !read_field(ctx, frame, service->id_at, &errand->request.client_id))
		return false;
	errand->now = bpf_ktime_get_ns();
	errand->request.client = frame->back;
	errand->request.type = type;
	errand->request.state = type & TYPE_QUIET ? WEIR_REQUEST_SETTLED : WEIR_REQUEST_WAITING;
	/* What the rest of a fragmented request holds is not known yet. */
	errand->request.traits = TYPE_TRAITS(type) | (frame->fragment ? WEIR_REQUEST_WRITES : 0);
	errand->request.check = reply_check(errand, service, &frame->back.peer.addr);
	errand->port = ANY_PORT;
	if (service->keeps_order) {
		errand->request.traits |= WEIR_REQUEST_ORDERED;
		errand->client_entry = client_entry(&frame->back.peer);
	}
	return true;
}

/* Whether the controller must see to the request, since it concerns all of a service's replicas. */
static __always_inline bool is_for_replicas(const struct weir_errand *errand,
					    const struct weir_service *service)
{
	return service->copies_writes &&
	       errand->request.traits & (WEIR_REQUEST_WRITES | WEIR_REQUEST_READS_CAS);
}

#define GO_ON (-1)

/* GO_ON if the request can be sent to a queue now, and otherwise its verdict. */
__global int choose_path(struct xdp_md *ctx, struct frame *frame, struct weir_errand *errand,
			 const struct weir_service *service)
{
	bool ordered;
	int verdict;

	if (!frame || !errand || !service)
		return DROP(internal);
	ordered = errand->request.traits & WEIR_REQUEST_ORDERED;
	if (frame->resumed) {
		if ((frame->behind_write && !is_for_replicas(errand, service)) ||
		    (ordered && !find_turn(errand, service, true)))
			return WEIR_VERDICT_WAIT;
		if (!is_for_replicas(errand, service))
			return GO_ON;
		/* The controller writes to replicas itself, so no later step would meet the
		 * firewall. */
		if (frame->held_back && find_firewall(errand->now))
			return report_inward(ctx, frame, frame->back.local.port, 0) == XDP_TX ?
				       WEIR_VERDICT_ASK_FIREWALL :
				       XDP_DROP;
		count_request(errand);
		return WEIR_VERDICT_REPLICATE;
	}
	if (!needs_kernel_path(ctx, frame, service, errand->now) &&
	    !is_for_replicas(errand, service) && (!ordered || find_turn(errand, service, false)))
		return GO_ON;
	verdict = divert(frame);
	if (ordered && verdict == XDP_PASS)
		note_diverted(errand);
	return verdict;
}

__global int schedule_request(struct xdp_md *ctx, struct frame *frame, __u32 index)
{
	const struct weir_service *service = lookup(&weir_services, index);
	struct weir_errand *errand = frame ? lookup(&weir_errands, frame->resumed) : NULL;
	const struct weir_rpc_hdr *hdr;
	int verdict;

	if (!frame || !service || !errand)
		return DROP(internal);
	errand->service = index;
	if (!read_request(ctx, frame, errand, service)) {
		if (service->protocol == WEIR_PROTOCOL_WEIR && rpc_has_other_version(ctx, frame))
			return DROP(wire_version);
		return DROP(short_request);
	}
	verdict = choose_path(ctx, frame, errand, service);
	if (verdict != GO_ON)
		return verdict;
	find_payload_sum(ctx, frame);
	if (service->protocol == WEIR_PROTOCOL_DNS && service->hides_clients &&
	    !dns_admit_query(ctx, frame, errand, service))
		return dns_refuse(ctx, frame, errand) ?
			       forward(ctx, frame, &errand->request.client) :
			       DROP(internal);

	hdr = service->protocol == WEIR_PROTOCOL_WEIR ? rpc_header(ctx, frame) : NULL;
	if (hdr && hdr->parts > 1)
		return dispatch_part(ctx, frame, errand, service);
	count_request(errand);
	/* A broadcast refuses a frame of several buffers. */
	return dispatch(ctx, frame, errand, service,
			hdr && service->idempotent[errand->request.type] && !is_jumbo(ctx, frame) &&
				!frame->resumed);
}
