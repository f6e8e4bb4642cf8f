/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Bringing a request to a queue of this very host: to its CPU through a cpumap, and to its socket
 * by the port or, where sockets share one, by that CPU. The server sees the real client and id.
 */
#ifndef WEIR_BPF_STEER_H
#define WEIR_BPF_STEER_H

#include "firewall.h"
#include "frame.h"
#include "instance.h"
#include "services.h"

struct cpumap {
	__uint(type, BPF_MAP_TYPE_CPUMAP);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
	__uint(max_entries, 1);
};

/* Nested for the same reason as weir_egress. */
MAP_OF_MAPS(weir_cpus, ARRAY, struct cpumap, 1);
MAP(weir_locals, HASH, struct weir_local_key, __u32, WEIR_MAX_LOCAL_KEYS);

struct {
	__uint(type, BPF_MAP_TYPE_REUSEPORT_SOCKARRAY);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u64));
	__uint(max_entries, WEIR_MAX_QUEUES);
} weir_sockets SEC(".maps");

static __always_inline void set_local_port(struct udphdr *udp, struct frame *frame, __u16 port)
{
	const __u64 change = (__u16)~udp->dest + bpf_htons(port);

	frame->back.local.port = port;
	udp->dest = bpf_htons(port);
	/* A first fragment's checksum covers bytes that are not here, and is never unfinished. */
	if (!frame->fragment)
		udp->check = udp_checksum(&frame->shape, &frame->back);
	else if (udp->check)
		udp->check = (__u16)~sum_fold((__u16)~udp->check + change) ?: 0xffff;
}

/* Returns the XDP verdict. Needs find_payload_sum() first. */
__global int steer(struct xdp_md *ctx, struct frame *frame, const struct weir_queue *queue)
{
	void *cpus = lookup(&weir_cpus, 0);
	struct udphdr *udp;

	udp = frame ? bytes_at(BYTES(ctx), frame->shape.udp, sizeof(*udp)) : NULL;
	if (!udp || !queue)
		return DROP(internal);
	/* A firewall must see the port that the client asked for, so there assign.h picks. */
	set_local_port(udp, frame,
		       known_firewall() ? frame->back.local.port : queue->path.peer.port);
	COUNT(requests);
	if (queue->cpu == WEIR_ANY_CPU || queue->cpu == bpf_get_smp_processor_id())
		return XDP_PASS;
	if (!cpus || bpf_redirect_map(cpus, queue->cpu, 0) != XDP_REDIRECT)
		return DROP(no_queue);
	return XDP_REDIRECT;
}

static __always_inline bool read_destination(struct sk_reuseport_md *ctx,
					     struct weir_endpoint *endpoint)
{
	struct udphdr *udp = ctx->data;
	__be32 ipv4;

	if ((void *)(udp + 1) > ctx->data_end)
		return false;
	endpoint->port = bpf_ntohs(udp->dest);
	if (ctx->eth_protocol == bpf_htons(ETH_P_IPV6))
		return !bpf_skb_load_bytes_relative(ctx, offsetof(struct ipv6hdr, daddr),
						    &endpoint->addr, sizeof(endpoint->addr),
						    BPF_HDR_START_NET);
	if (bpf_skb_load_bytes_relative(ctx, offsetof(struct iphdr, daddr), &ipv4, sizeof(ipv4),
					BPF_HDR_START_NET))
		return false;
	map_ipv4(&endpoint->addr, ipv4);
	return true;
}

/* Where this selects no socket, the kernel hashes as it would without Weir. */
SEC("sk_reuseport")
int weir_select(struct sk_reuseport_md *ctx)
{
	struct weir_local_key key = { .cpu = bpf_get_smp_processor_id() };
	__u32 *place;

	place = read_destination(ctx, &key.endpoint) ? bpf_map_lookup_elem(&weir_locals, &key) :
						       NULL;
	if (place)
		bpf_sk_select_reuseport(ctx, &weir_sockets, place, 0);
	return SK_PASS;
}

#endif
