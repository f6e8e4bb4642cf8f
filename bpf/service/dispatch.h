/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Sending a request whose type and client are known to a queue. */
#pragma once

#include "service/clones.h"
#include "service/dns_access.h"
#include "service/measure.h"
#include "service/request_ids.h"
#include "service/steer.h"

/*
 * A digest of what a request and its reply have in common beside the ticket: a DNS question, and
 * the client's address where the server sees that.
 */
static __always_inline __u32 reply_check(const struct weir_errand *errand,
					 const struct weir_service *service,
					 const struct weir_addr *client)
{
	__u32 check = service->protocol == WEIR_PROTOCOL_DNS ? errand->question.digest : ANY_CHECK;

	if (service->protocol == WEIR_PROTOCOL_DNS && check == ANY_CHECK)
		return ANY_CHECK;
	return service->client_address == WEIR_CLIENT_SOURCE ? check ^ endpoint_hash(client, 0) :
							       check;
}

/* Picks the errand's queue, or with clone one for its second copy. Returns it, or -1. */
__global int pick_for(const struct weir_errand *errand, const struct weir_plan *plan, __u32 policy,
		      bool clone)
{
	struct weir_turns *turns = errand ? lookup(&weir_turns, errand->service) : NULL;
	struct weir_pick pick;

	if (!turns || !plan)
		return -1;
	pick = (struct weir_pick){ .now = errand->now, .type = errand->request.type };
	pick.quiet = errand->request.state != WEIR_REQUEST_WAITING;
	pick.random = bpf_get_prandom_u32();
	if (policy == WEIR_POLICY_HASH)
		pick.flow_hash = endpoint_hash(&errand->request.client.peer.addr,
					       errand->request.client.peer.port);
	if (!clone)
		pick.turn = turns->next[weir_group_of(plan, pick.type)]++;
	return choose_queue(plan, &pick, policy, clone);
}

/* Tells a weir server what it needs to know for bouncing. */
static __always_inline bool stamp_tiers(struct xdp_md *ctx, struct frame *frame,
					const struct weir_errand *errand,
					const struct weir_service *service,
					const struct weir_plan *plan)
{
	__u32 group = plan->queue_group[errand->queue % WEIR_MAX_QUEUES] % WEIR_MAX_GROUPS;
	bool grouped = service->policy == WEIR_POLICY_AUTO || service->policy == WEIR_POLICY_PALLAS;

	return RPC_SET(ctx, frame, tier, 2,
		       weir_bit_length(errand->request.cost_ns) << 8 |
			       (grouped ? plan->groups[group].tier : 0));
}

/* Makes the frame a request to the errand's queue, under its request's ticket, but for addresses.
 */
__global int address_request(struct xdp_md *ctx, struct frame *frame, struct weir_errand *errand,
			     const struct weir_service *service, const struct weir_plan *plan)
{
	const struct weir_queue *queue = errand ? queue_of(errand->service, errand->queue) : NULL;
	__u64 old;

	if (!frame || !queue || !service || !plan)
		return false;
	copy_addr(&errand->path.local.addr, &errand->request.client.peer.addr);
	ticket_path(&errand->path, service, queue, errand->request.ticket);
	if (service->protocol == WEIR_PROTOCOL_WEIR &&
	    !stamp_tiers(ctx, frame, errand, service, plan))
		return false;
	COUNT(requests);
	return read_field(ctx, frame, service->id_at, &old) &&
	       replace_field(ctx, frame, service->id_at, old,
			     ticket_id(service, errand->request.ticket));
}

/* Files the clone of a request that is filed and addressed, and sends both. */
static __always_inline int send_with_clone(struct xdp_md *ctx, struct frame *frame,
					   struct weir_errand *errand, __u32 second)
{
	errand->request.original_queue = errand->queue;
	errand->request.original_ticket = errand->request.ticket;
	errand->request.copy = WEIR_COPY_CLONE;
	errand->queue = second;
	/* If the original were bounced, its entry could go while the two still race. */
	if (!RPC_SET(ctx, frame, flags, 1, WEIR_RPC_BOUNCED) || !remember_request(errand))
		return forward(ctx, frame, &errand->path);
	return forward_twice(ctx, frame, &errand->path, second, errand->request.ticket);
}

/* Fills in what the plan expects of the errand's request. */
static __always_inline void price(struct weir_errand *errand, const struct weir_service *service,
				  const struct weir_plan *plan)
{
	errand->cost = weir_cost_of(plan, errand->request.type);
	errand->request.cost_ns = plan->costs[errand->request.type].mean_ns;
	errand->request.copy = errand->request.winner = WEIR_COPY_NONE;
	if (plan->one_way[errand->request.type] && service->protocol == WEIR_PROTOCOL_RAW)
		errand->request.state = WEIR_REQUEST_SETTLED;
	errand->round_trip_ns = plan->round_trip_ns;
	errand->timeout_ns = weir_timeout_ns(service);
	errand->id_bits = id_bits(service);
	/* Whoever guesses a DNS query's id and port can poison its client's cache. */
	errand->unguessable = service->protocol == WEIR_PROTOCOL_DNS;
	errand->random = errand->unguessable ?
				 siphash(service, errand->now, bpf_get_prandom_u32()) :
				 errand->now * 0x9e3779b97f4a7c15ULL >> 32;
}

/* Returns false if its queue has no room for it. */
static __always_inline bool give_ticket(struct weir_errand *errand)
{
	if (!has_short_ids(errand) || errand->request.state == WEIR_REQUEST_WAITING)
		return remember_request(errand);
	errand->request.ticket = FIRST_ONE_WAY_TICKET + errand->request.type;
	errand->request.sent_ns = errand->now;
	count_served(errand);
	return true;
}

/*
 * Returns the XDP verdict. An errand that has a port has its queue too. The request's sent_ns is 0
 * unless it was filed.
 */
__global int dispatch(struct xdp_md *ctx, struct frame *frame, struct weir_errand *errand,
		      const struct weir_service *service, bool may_clone)
{
	const struct weir_queue *queue, *other = NULL;
	const struct weir_plan *plan;
	__u32 second = 0;

	plan = errand && service ? plan_of(service, errand->service) : NULL;
	if (!frame || !plan)
		return DROP(internal);
	price(errand, service, plan);
	errand->request.sent_ns = 0;
	if (errand->port == ANY_PORT)
		errand->queue = pick_for(errand, plan, service->policy, false);
	queue = queue_of(errand->service, errand->queue);
	if (!queue)
		return DROP(no_queue);

	if (may_clone && is_busy(errand->queue)) {
		second = pick_for(errand, plan, service->policy, true);
		other = queue_of(errand->service, second);
	}
	if (other && can_clone_between(queue, other))
		errand->request.copy = WEIR_COPY_ORIGINAL;
	if (!give_ticket(errand))
		return DROP(table_full);
	if (errand->request.traits & WEIR_REQUEST_ORDERED)
		note_pending(errand, service);
	if (weir_is_local(queue->kind)) {
		remember_placement(errand);
		return steer(ctx, frame, queue);
	}
	if (!address_request(ctx, frame, errand, service, plan))
		return DROP(internal);
	if (errand->request.copy)
		return send_with_clone(ctx, frame, errand, second);
	return forward(ctx, frame, &errand->path);
}
