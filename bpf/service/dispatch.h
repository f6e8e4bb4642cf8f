/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Sending a request on, once it may go: picking its queue, giving it a ticket, and rewriting it. */
#pragma once

#include "service/clones.h"
#include "service/dns_access.h"
#include "service/protocols.h"
#include "service/request_ids.h"
#include "service/steer.h"

/* Picks a queue for the request, or with clone one for its second copy. Returns it, or -1. */
__global int pick_for(const struct weir_errand *scratch, const struct weir_plan *plan, __u32 policy,
		      bool clone)
{
	struct weir_turns *turns = scratch ? lookup(&weir_turns, scratch->service) : NULL;
	struct weir_pick pick;

	if (!turns || !plan)
		return -1;
	pick = (struct weir_pick){ .now = scratch->now, .type = scratch->request.type };
	pick.quiet = scratch->request.state != WEIR_REQUEST_WAITING;
	pick.random = bpf_get_prandom_u32();
	if (policy == WEIR_POLICY_HASH)
		pick.flow_hash = endpoint_hash(&scratch->request.client.peer.addr,
					       scratch->request.client.peer.port);
	if (!clone)
		pick.turn = turns->next[weir_group_of(plan, pick.type)]++;
	return choose_queue(plan, &pick, policy, clone);
}

/*
 * Tells a weir server how costly the request is, and how costly its queue's group is meant to be.
 * The server compares the two to decide which requests to bounce.
 */
static __always_inline bool write_tiers(struct xdp_md *ctx, struct frame *frame,
					const struct weir_errand *scratch,
					const struct weir_service *service,
					const struct weir_plan *plan)
{
	__u32 group = plan->queue_group[scratch->queue % WEIR_MAX_QUEUES] % WEIR_MAX_GROUPS;
	bool grouped = weir_uses_groups(service->policy);

	return RPC_SET(ctx, frame, tier, 2,
		       weir_bit_length(scratch->request.cost_ns) << 8 |
			       (grouped ? plan->groups[group].tier : 0));
}

/* Puts the ticket in the request's id, and the path to its queue in scratch->path. */
__global int address_request(struct xdp_md *ctx, struct frame *frame, struct weir_errand *scratch,
			     const struct weir_service *service, const struct weir_plan *plan)
{
	const struct weir_queue *queue =
		scratch ? queue_of(scratch->service, scratch->queue) : NULL;
	__u64 old;

	if (!frame || !queue || !service || !plan)
		return false;
	copy_addr(&scratch->path.local.addr, &scratch->request.client.peer.addr);
	ticket_path(&scratch->path, service, queue, scratch->request.ticket);
	if (service->protocol == WEIR_PROTOCOL_WEIR &&
	    !write_tiers(ctx, frame, scratch, service, plan))
		return false;
	COUNT(requests);
	return read_field(ctx, frame, service->id_at, &old) &&
	       replace_field(ctx, frame, service->id_at, old,
			     ticket_id(service, scratch->request.ticket));
}

/* Enters the clone of an addressed request in the second queue's table, and sends both. */
static __always_inline int send_with_clone(struct xdp_md *ctx, struct frame *frame,
					   struct weir_errand *scratch, __u32 second)
{
	scratch->request.original_queue = scratch->queue;
	scratch->request.original_ticket = scratch->request.ticket;
	scratch->request.copy = WEIR_COPY_CLONE;
	scratch->queue = second;
	/* The flag forbids a bounce, which could free the original's entry while the clone needs
	 * it. */
	if (!RPC_SET(ctx, frame, flags, 1, WEIR_RPC_BOUNCED) || !insert_request(scratch))
		return forward(ctx, frame, &scratch->path);
	return forward_twice(ctx, frame, &scratch->path, second, scratch->request.ticket);
}

/* Notes what the plan expects of the request: its cost, and whether it will be answered. */
static __always_inline void apply_plan(struct weir_errand *scratch,
				       const struct weir_service *service,
				       const struct weir_plan *plan)
{
	scratch->cost = weir_cost_of(plan, scratch->request.type);
	scratch->request.cost_ns = plan->costs[scratch->request.type].mean_ns;
	scratch->request.copy = scratch->request.winner = WEIR_COPY_NONE;
	if (plan->one_way[scratch->request.type] && service->protocol == WEIR_PROTOCOL_RAW)
		scratch->request.state = WEIR_REQUEST_SETTLED;
	scratch->round_trip_ns = plan->round_trip_ns;
}

/* Returns false if the queue's table has no room for the request. */
static __always_inline bool give_ticket(struct weir_errand *scratch,
					const struct weir_service *service,
					const struct weir_queue *queue)
{
	scratch->timeout_ns = weir_timeout_ns(service);
	scratch->id_bits = id_bits(service);
	/* A local server sees the client's own id, so its tickets never reach the wire. */
	scratch->unguessable = needs_unguessable_tickets(service) && !weir_is_local(queue->kind);
	scratch->random = scratch->unguessable ?
				  siphash(service, scratch->now, bpf_get_prandom_u32()) :
				  scratch->now * 0x9e3779b97f4a7c15ULL >> 32;
	if (!has_short_ids(scratch) || scratch->request.state == WEIR_REQUEST_WAITING)
		return insert_request(scratch);
	scratch->request.ticket = FIRST_ONE_WAY_TICKET + scratch->request.type;
	scratch->request.sent_ns = scratch->now;
	count_served(scratch);
	return true;
}

/*
 * Returns the XDP verdict. If scratch->port is set, order.h has chosen the queue already.
 * Afterwards the request's sent_ns is 0 unless it got a ticket.
 */
__global int dispatch(struct xdp_md *ctx, struct frame *frame, struct weir_errand *scratch,
		      const struct weir_service *service, bool may_clone)
{
	const struct weir_queue *queue, *other = NULL;
	const struct weir_plan *plan;
	__u32 second = 0;

	plan = scratch && service ? plan_of(service, scratch->service) : NULL;
	if (!frame || !plan)
		return DROP(internal);
	apply_plan(scratch, service, plan);
	scratch->request.sent_ns = 0;
	if (scratch->port == ANY_PORT)
		scratch->queue = pick_for(scratch, plan, service->policy, false);
	queue = queue_of(scratch->service, scratch->queue);
	if (!queue)
		return DROP(no_queue);

	if (may_clone && is_busy(scratch->queue)) {
		second = pick_for(scratch, plan, service->policy, true);
		other = queue_of(scratch->service, second);
	}
	if (other && can_clone_between(frame, queue, other))
		scratch->request.copy = WEIR_COPY_ORIGINAL;
	if (!give_ticket(scratch, service, queue))
		return DROP(table_full);
	if (scratch->request.traits & WEIR_REQUEST_ORDERED)
		note_pending(scratch, service);
	if (weir_is_local(queue->kind)) {
		save_request_id(scratch);
		return steer(ctx, frame, queue);
	}
	if (!address_request(ctx, frame, scratch, service, plan))
		return DROP(internal);
	if (scratch->request.copy)
		return send_with_clone(ctx, frame, scratch, second);
	return forward(ctx, frame, &scratch->path);
}
