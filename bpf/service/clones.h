/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Sending a request to two queues. XDP can copy a frame only by broadcasting it to a devmap. So
 * each interface has a devmap that names it twice, and both queues must be behind one interface.
 */
#pragma once

#include "net/forward.h"
#include "proto/rpc.h"
#include "service/services.h"

MAP_OF_MAPS(weir_twins, HASH, struct broadcast_devmap, WEIR_MAX_PORTS);

static __always_inline bool can_clone_between(const struct frame *frame, const struct weir_queue *a,
					      const struct weir_queue *b)
{
	return a->path.ifindex == b->path.ifindex && lookup(&weir_twins, a->path.ifindex) &&
	       !needs_relay(frame->back.ifindex, a->path.ifindex, false);
}

/* Sends the frame along path, and a copy to the queue under its own ticket. Returns the verdict. */
__global int forward_twice(struct xdp_md *ctx, const struct frame *frame,
			   const struct weir_path *path, __u32 queue, __u32 ticket)
{
	struct weir_handoff *handoff;
	void *devmap;

	if (!frame || !path)
		return DROP(internal);
	if (exceeds_mtu(ctx, &frame->shape, path->ifindex))
		return DROP(too_big);
	devmap = lookup(&weir_twins, path->ifindex);
	handoff = hand_off(ctx, &frame->shape, NO_JOB, path);
	if (!devmap || !handoff)
		return DROP(no_egress);
	handoff->clone = (struct clone){ true, queue, ticket };
	COUNT(clones);
	add_at(offsetof(struct weir_counters, copies_due), 2);
	return (int)bpf_redirect_map(devmap, 0, BPF_F_BROADCAST);
}

/* For the devmap's egress program: makes a copy the clone, and puts its path in frame->back. */
static __always_inline bool become_clone(struct xdp_md *ctx, struct frame *frame, __u32 index,
					 __u32 ticket)
{
	const struct weir_queue *queue = lookup(&weir_queues, index);
	const struct weir_service *service = queue ? lookup(&weir_services, queue->service) : NULL;

	if (!service)
		return false;
	ticket_path(&frame->back, service, queue, ticket);
	return RPC_SET(ctx, frame, id, 4, ticket_id(service, ticket)) &&
	       RPC_SET(ctx, frame, flags, 1, WEIR_RPC_BOUNCED | WEIR_RPC_CLONE) &&
	       RPC_SET(ctx, frame, queue_tier, 1, 0);
}
