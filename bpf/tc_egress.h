/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The TC egress program for servers on this host, whose replies XDP does not see. It learns from
 * them, and makes them come from the service's port. It never drops one.
 */
#pragma once

#include <linux/pkt_cls.h>

#include "proto/dns.h"
#include "proto/memcached.h"
#include "proto/payload.h"
#include "rpc_wire.h"
#include "service/icmp.h"
#include "service/measure.h"
#include "service/request_ids.h"
#include "service/steer.h"
#include "trace.h"

/* The payload may be in pages, so this copies. */
static __always_inline bool read_sent_field(struct __sk_buff *skb, const struct frame *frame,
					    struct weir_field field, __u64 *value)
{
	__be64 bytes = 0;

	if (bpf_skb_load_bytes(skb, payload_offset(frame) + field.offset, &bytes,
			       field_length(field)))
		return false;
	*value = field_value(field, bytes);
	return true;
}

/* As read_reply() judges the reply of a server on another host. */
static __always_inline bool says_failed(struct __sk_buff *skb, const struct frame *frame,
					const struct weir_service *service)
{
	const struct weir_field dns_code = { 3, 1 };
	__u64 status[MEMCACHED_STATUS_LEN / sizeof(__u64)];
	__u64 value;

	if (service->protocol == WEIR_PROTOCOL_DNS)
		return read_sent_field(skb, frame, dns_code, &value) &&
		       (value % 16 == DNS_SERVFAIL || value % 16 == DNS_REFUSED);
	return service->protocol == WEIR_PROTOCOL_MEMCACHED &&
	       !bpf_skb_load_bytes(skb, payload_offset(frame), status, sizeof(status)) &&
	       memcached_says_failed((const __u8 *)status);
}

/* Returns whether its request was found. */
__global int note_local_reply(struct __sk_buff *skb, const struct frame *frame, __u32 index)
{
	const struct weir_field took = { offsetof(struct weir_rpc_hdr, took_ns), sizeof(__be32) };
	const struct weir_service *service = lookup(&weir_services, index);
	const struct weir_plan *plan = service ? plan_of(service, index) : NULL;
	struct weir_errand *errand = lookup(&weir_errands, 0);
	__u64 reported = 0;

	if (!frame || !plan || !errand ||
	    !read_sent_field(skb, frame, service->reply_id_at, &errand->request.client_id))
		return false;
	if (service->protocol == WEIR_PROTOCOL_WEIR)
		read_sent_field(skb, frame, took, &reported);
	errand->now = bpf_ktime_get_ns();
	errand->service = index;
	errand->request.client.peer = frame->back.local;
	errand->round_trip_ns = plan->round_trip_ns;
	errand->unserved = false;
	if (!recall_placement(errand))
		return false;
	errand->failed = says_failed(skb, frame, service);
	if (!recall_request(errand, errand->request.ticket))
		return false;
	learn_from_reply(errand, plan, reported);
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
			heed_own_icmp(skb, &frame);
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
