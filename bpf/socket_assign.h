/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Giving a request to a local queue's socket without changing its port. steer() leaves the port
 * alone on a host with a firewall, whose rules must see the port that the client asked for.
 */
#pragma once

#include "tc_egress.h"

__global int assign_socket(struct __sk_buff *skb, const struct frame *frame, __u32 port)
{
	struct bpf_sock_tuple tuple = {};
	struct bpf_sock *socket;

	if (!frame)
		return 0;
	if (frame->shape.ipv6) {
		__builtin_memcpy(tuple.ipv6.saddr, &frame->back.peer.addr,
				 sizeof(struct weir_addr));
		__builtin_memcpy(tuple.ipv6.daddr, &frame->back.local.addr,
				 sizeof(struct weir_addr));
		tuple.ipv6.sport = bpf_htons(frame->back.peer.port);
		tuple.ipv6.dport = bpf_htons(port);
		socket = bpf_sk_lookup_udp(skb, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0);
	} else {
		tuple.ipv4.saddr = addr_words(&frame->back.peer.addr)[3];
		tuple.ipv4.daddr = addr_words(&frame->back.local.addr)[3];
		tuple.ipv4.sport = bpf_htons(frame->back.peer.port);
		tuple.ipv4.dport = bpf_htons(port);
		socket = bpf_sk_lookup_udp(skb, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0);
	}
	if (socket) {
		bpf_sk_assign(skb, socket, 0);
		bpf_sk_release(socket);
	}
	return 0;
}

__global int assign_to_controller(struct __sk_buff *skb)
{
	struct bpf_sock *socket = lookup(&weir_receiver, 0);

	if (socket) {
		bpf_sk_assign(skb, socket, 0);
		bpf_sk_release(socket);
	}
	return 0;
}

/* The XDP program has noted the request's queue under its client and id. */
__global int assign_request(struct __sk_buff *skb)
{
	struct weir_errand *errand = lookup(&weir_errands, 0);
	const struct weir_listener *listener;
	const struct weir_service *service;
	const struct weir_queue *queue;
	struct frame frame = {};

	if (!errand || !frame_parse(BYTES(skb), &frame))
		return 0;
	listener = find_listener(&frame.back.local);
	if (!listener || listener->kind != WEIR_LISTENER_SERVICE)
		return 0;
	if (frame.inward && !frame.shape.payload_len)
		return assign_to_controller(skb);
	errand->service = listener->service;
	service = lookup(&weir_services, errand->service);
	if (!service || !read_sent_field(skb, &frame, service->id_at, &errand->request.client_id))
		return 0;
	errand->now = bpf_ktime_get_ns();
	errand->request.client.peer = frame.back.peer;
	queue = recall_placement(errand) ? lookup(&weir_queues, errand->queue) : NULL;
	if (queue && weir_is_local(queue->kind) && queue->path.peer.port != frame.back.local.port)
		assign_socket(skb, &frame, queue->path.peer.port);
	return 0;
}

/* For every frame that comes in and is not the relay's. */
static __always_inline int pass_inward(struct __sk_buff *skb)
{
	const struct weir_config *config = lookup(&weir_config, 0);

	if (config && config->watch && known_firewall())
		assign_request(skb);
	return TC_ACT_UNSPEC;
}
