/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * This folder spreads a service's requests over its queues, and returns the replies. The steps pass
 * their findings on in a per-CPU scratch area (scratch.h). A request comes to schedule_request():
 *
 *   1. protocols.h   finds its type and id, and whether it writes.
 *   2. divert.h      passes it to the slow path if it must meet the firewall or be reassembled.
 *   3. order.h       ties it to the queue of its client's pending write, or makes it wait.
 *   4. dns_access.h  refuses a DNS query that its client may not make.
 *   5. dispatch.h    picks a queue (picking.h), and stores the way back in that queue's table
 *                    (requests.h) under a ticket (tickets.h), which replaces the request's id.
 *   6. The frame goes to a remote queue, to two (clones.h), or up to a local socket (steer.h).
 *
 * A reply comes to return_reply() in replies.h, which finds the request by its ticket, measures it
 * (measure.h), restores the client's id and sends it on. A local queue's reply is seen only by
 * ../tc_egress.h, which finds the request through request_ids.h. Fragments go to fragments.h and
 * ICMP errors to icmp.h. docs/develop/architecture-scheduling.md tells the whole story.
 */
#pragma once

#include "service/dispatch.h"
#include "service/divert.h"
#include "service/replies.h"

static __always_inline void count_request(const struct weir_errand *scratch)
{
	struct weir_type_totals *totals = totals_of(scratch->service, scratch->request.type);

	if (totals)
		__sync_fetch_and_add(&totals->requests, 1);
}

/* For a weir request of several datagrams: the first to come is scheduled, and the rest follow. */
static __always_inline int dispatch_part(struct xdp_md *ctx, struct frame *frame,
					 struct weir_errand *scratch,
					 const struct weir_service *service)
{
	const struct weir_queue *queue;
	int verdict;

	if (find_request_id(scratch)) {
		queue = queue_of(scratch->service, scratch->queue);
		if (queue && weir_is_local(queue->kind))
			return steer(ctx, frame, queue);
		if (!address_request(ctx, frame, scratch, service,
				     plan_of(service, scratch->service)))
			return DROP(no_queue);
		return forward(ctx, frame, &scratch->path);
	}
	count_request(scratch);
	verdict = dispatch(ctx, frame, scratch, service, false);
	if (scratch->request.sent_ns)
		save_request_id(scratch);
	return verdict;
}

/* Fills the scratch area from a request. Returns false if the request has no type or id. */
__global int read_request(struct xdp_md *ctx, struct frame *frame, struct weir_errand *scratch,
			  const struct weir_service *service)
{
	int type;

	if (!frame || !scratch || !service)
		return false;
	type = request_type(ctx, frame, scratch);
	if (type < 0 || !read_field(ctx, frame, service->id_at, &scratch->request.client_id))
		return false;
	scratch->now = bpf_ktime_get_ns();
	scratch->request.client = frame->back;
	scratch->request.type = type;
	scratch->request.state = type & TYPE_QUIET ? WEIR_REQUEST_SETTLED : WEIR_REQUEST_WAITING;
	/* The unseen rest of a fragmented request may hold a write. */
	scratch->request.traits = TYPE_TRAITS(type) | (frame->fragment ? WEIR_REQUEST_WRITES : 0);
	scratch->request.check = reply_check(scratch, service, &frame->back.peer.addr);
	scratch->port = ANY_PORT;
	if (service->keeps_order) {
		scratch->request.traits |= WEIR_REQUEST_ORDERED;
		scratch->client_entry = client_entry(&frame->back.peer);
	}
	return true;
}

/* Whether the controller must run the request itself, to keep the service's replicas alike. */
static __always_inline bool is_for_replicas(const struct weir_errand *scratch,
					    const struct weir_service *service)
{
	return service->copies_writes &&
	       scratch->request.traits & (WEIR_REQUEST_WRITES | WEIR_REQUEST_READS_CAS);
}

#define GO_ON (-1)

/*
 * Returns GO_ON if the request can be sent to a queue now. Otherwise it returns the verdict that
 * diverts the request or, if the controller has resumed it, tells the controller what to do.
 */
__global int choose_path(struct xdp_md *ctx, struct frame *frame, struct weir_errand *scratch,
			 const struct weir_service *service)
{
	bool ordered;
	int verdict;

	if (!frame || !scratch || !service)
		return DROP(internal);
	ordered = scratch->request.traits & WEIR_REQUEST_ORDERED;
	if (frame->resumed) {
		if ((frame->behind_write && !is_for_replicas(scratch, service)) ||
		    (ordered && !may_send_now(scratch, service, true)))
			return WEIR_VERDICT_WAIT;
		if (!is_for_replicas(scratch, service))
			return GO_ON;
		/* The controller will write to the replicas itself, so a request that came straight
		 * from XDP would never meet the firewall. */
		if (frame->held_back && find_firewall(scratch->now))
			return report_inward(ctx, frame, frame->back.local.port, 0) == XDP_TX ?
				       WEIR_VERDICT_ASK_FIREWALL :
				       XDP_DROP;
		count_request(scratch);
		return WEIR_VERDICT_REPLICATE;
	}
	if (!needs_slow_path(ctx, frame, service, scratch->now) &&
	    !is_for_replicas(scratch, service) &&
	    (!ordered || may_send_now(scratch, service, false)))
		return GO_ON;
	verdict = divert(frame);
	if (ordered && verdict == XDP_PASS)
		note_diverted(scratch);
	return verdict;
}

__global int schedule_request(struct xdp_md *ctx, struct frame *frame, __u32 index)
{
	const struct weir_service *service = lookup(&weir_services, index);
	struct weir_errand *scratch = frame ? lookup(&weir_errands, frame->resumed) : NULL;
	const struct weir_rpc_hdr *hdr;
	int verdict;

	if (!frame || !service || !scratch)
		return DROP(internal);
	scratch->service = index;
	if (!read_request(ctx, frame, scratch, service)) {
		if (service->protocol == WEIR_PROTOCOL_WEIR && rpc_has_other_version(ctx, frame))
			return DROP(wire_version);
		return DROP(short_request);
	}
	verdict = choose_path(ctx, frame, scratch, service);
	if (verdict != GO_ON)
		return verdict;
	find_payload_sum(ctx, frame);
	if (service->protocol == WEIR_PROTOCOL_DNS && service->hides_clients &&
	    !dns_filter_query(ctx, frame, scratch, service))
		return dns_refuse(ctx, frame, scratch) ?
			       forward(ctx, frame, &scratch->request.client) :
			       DROP(internal);

	hdr = service->protocol == WEIR_PROTOCOL_WEIR ? rpc_header(ctx, frame) : NULL;
	if (hdr && hdr->parts > 1)
		return dispatch_part(ctx, frame, scratch, service);
	count_request(scratch);
	/* Cloning takes a broadcast, which works for no jumbo frame and no resumed request. */
	return dispatch(ctx, frame, scratch, service,
			hdr && service->idempotent[scratch->request.type] &&
				!is_jumbo(ctx, frame) && !frame->resumed);
}
