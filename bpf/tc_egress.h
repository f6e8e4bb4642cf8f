/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The TC egress program, for the replies of local queues, which XDP does not see. It measures them,
 * and rewrites their source port to the service's. It never drops one.
 */
#pragma once

#include <linux/pkt_cls.h>

#include "service/icmp.h"
#include "trace.h"

/* Retires and measures the reply's request. Returns whether that was found. */
__global int note_local_reply(struct __sk_buff *skb, const struct frame *frame, __u32 index)
{
	const struct weir_field took = { offsetof(struct weir_rpc_hdr, took_ns), sizeof(__be32) };
	const struct weir_service *service = lookup(&weir_services, index);
	const struct weir_plan *plan = service ? plan_of(service, index) : NULL;
	struct weir_errand *scratch = lookup(&weir_errands, 0);
	__u64 reported = 0;

	if (!frame || !plan || !scratch ||
	    !read_skb_field(skb, frame, service->reply_id_at, &scratch->request.client_id))
		return false;
	if (service->protocol == WEIR_PROTOCOL_WEIR)
		read_skb_field(skb, frame, took, &reported);
	scratch->now = bpf_ktime_get_ns();
	scratch->service = index;
	scratch->request.client.peer = frame->back.local;
	scratch->round_trip_ns = plan->round_trip_ns;
	scratch->unserved = false;
	if (!find_request_id(scratch))
		return false;
	scratch->failed = local_reply_failed(skb, frame, service);
	if (!match_reply(scratch, scratch->request.ticket))
		return false;
	learn_from_reply(scratch, plan, reported);
	return true;
}

static __always_inline void set_source_port(struct __sk_buff *skb, const struct frame *frame,
					    __be16 port)
{
	if (!bpf_skb_store_bytes(skb, frame->shape.udp + offsetof(struct udphdr, source), &port,
				 sizeof(port), 0))
		bpf_l4_csum_replace(skb, frame->shape.udp + offsetof(struct udphdr, check),
				    bpf_htons(frame->back.peer.port), port,
				    BPF_F_MARK_MANGLED_0 | sizeof(port));
}

SEC("tc")
int weir_watch(struct __sk_buff *skb)
{
	const struct weir_service *service;
	struct weir_local_key key;
	struct frame frame = {};
	__u32 *index;
	bool matched;

	if (!frame_parse(BYTES(skb), &frame)) {
		if (frame.kind == FRAME_ICMP)
			handle_own_icmp(skb, &frame);
		return TC_ACT_UNSPEC;
	}
	key = (struct weir_local_key){ frame.back.peer, WEIR_ANY_CPU };
	index = bpf_map_lookup_elem(&weir_locals, &key);
	service = index ? lookup(&weir_services, *index) : NULL;
	if (!service || !service->protocol)
		return TC_ACT_UNSPEC;

	COUNT(replies);
	matched = note_local_reply(skb, &frame, *index);
	if (is_traced())
		trace_local_reply(&frame, *index, matched);
	if (frame.back.peer.port != service->listen.port)
		set_source_port(skb, &frame, bpf_htons(service->listen.port));
	return TC_ACT_UNSPEC;
}
