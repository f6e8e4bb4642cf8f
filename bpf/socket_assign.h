/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Giving a request to a local queue's socket without changing its port. steer() leaves the port
 * alone on a host with a firewall, whose rules must see the port that the client asked for.
 */
#pragma once

#include <linux/pkt_cls.h>

#include "proto/payload.h"
#include "service/request_ids.h"

__global int assign_to_port(struct __sk_buff *skb, const struct frame *frame, __u32 port)
{
	if (frame)
		assign_socket(skb, find_socket(skb, &frame->back.peer, &frame->back.local.addr,
					       port, frame->shape.ipv6));
	return 0;
}

/* Finds the queue that the XDP program picked, which it saved under the client and the id. */
__global int assign_request(struct __sk_buff *skb)
{
	struct weir_errand *scratch = lookup(&weir_errands, 0);
	const struct weir_listener *listener;
	const struct weir_service *service;
	const struct weir_queue *queue;
	struct frame frame = {};

	if (!scratch || !frame_parse(BYTES(skb), &frame))
		return 0;
	listener = find_listener(&frame.back.local);
	if (!listener || listener->kind != WEIR_LISTENER_SERVICE)
		return 0;
	/* This is the controller's test of the firewall, and goes back to it. */
	if (frame.inward && !frame.shape.payload_len) {
		assign_socket(skb, lookup(&weir_receiver, 0));
		return 0;
	}
	scratch->service = listener->service;
	service = lookup(&weir_services, scratch->service);
	if (!service || !read_skb_field(skb, &frame, service->id_at, &scratch->request.client_id))
		return 0;
	scratch->now = bpf_ktime_get_ns();
	scratch->request.client.peer = frame.back.peer;
	queue = find_request_id(scratch) ? lookup(&weir_queues, scratch->queue) : NULL;
	if (queue && weir_is_local(queue->kind) && queue->path.peer.port != frame.back.local.port)
		assign_to_port(skb, &frame, queue->path.peer.port);
	return 0;
}

/* Called at TC ingress for every frame that is not for the relay to send. */
static __always_inline int pass_inward(struct __sk_buff *skb)
{
	const struct weir_config *config = lookup(&weir_config, 0);

	if (config && config->watch && known_firewall())
		assign_request(skb);
	return TC_ACT_UNSPEC;
}
