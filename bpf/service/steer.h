/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Bringing a request to a local queue. A cpumap takes it to the queue's CPU. There its port picks
 * the socket or, among sockets that share a port, weir_select picks that CPU's. The server sees the
 * real client and id.
 */
#pragma once

#include "net/firewall.h"
#include "net/forward.h"
#include "service/services.h"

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

/* The socket that would get a datagram from one endpoint to the other, or NULL. Release it. */
static __always_inline struct bpf_sock *find_socket(struct __sk_buff *skb,
						    const struct weir_endpoint *from,
						    const struct weir_addr *to, __u16 port,
						    bool ipv6)
{
	struct bpf_sock_tuple tuple = {};

	if (ipv6) {
		copy_addr(tuple.ipv6.saddr, &from->addr);
		copy_addr(tuple.ipv6.daddr, to);
		tuple.ipv6.sport = bpf_htons(from->port);
		tuple.ipv6.dport = bpf_htons(port);
		return bpf_sk_lookup_udp(skb, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0);
	}
	tuple.ipv4.saddr = addr_words(&from->addr)[3];
	tuple.ipv4.daddr = addr_words(to)[3];
	tuple.ipv4.sport = bpf_htons(from->port);
	tuple.ipv4.dport = bpf_htons(port);
	return bpf_sk_lookup_udp(skb, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0);
}

/* Gives the packet to the socket, if there is one, and releases that. */
static __always_inline void assign_socket(void *ctx, struct bpf_sock *socket)
{
	if (!socket)
		return;
	bpf_sk_assign(ctx, socket, 0);
	bpf_sk_release(socket);
}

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

/* Tells the controller to hand a resumed request to this host's stack, as its client sent it. */
__global int report_inward(struct xdp_md *ctx, const struct frame *frame, __u32 port, __u32 cpu)
{
	struct weir_resume *resume = bytes_at(BYTES(ctx), 0, sizeof(*resume));

	if (!resume || !frame)
		return DROP(internal);
	resume->path = frame->back;
	resume->path.local = frame->back.peer;
	resume->path.peer = (struct weir_endpoint){ frame->back.local.addr, port };
	copy_mac(resume->path.next_hop_mac, frame->back.local_mac);
	copy_mac(resume->path.local_mac, frame->back.next_hop_mac);
	resume->mtu = 0xffff;
	resume->inward = true;
	resume->cpu = cpu;
	return XDP_TX;
}

/* Returns the XDP verdict. Needs find_payload_sum() first. */
__global int steer(struct xdp_md *ctx, struct frame *frame, const struct weir_queue *queue)
{
	void *cpus = lookup(&weir_cpus, 0);
	struct udphdr *udp;
	__u16 port;

	udp = frame ? bytes_at(BYTES(ctx), frame->shape.udp, sizeof(*udp)) : NULL;
	if (!udp || !queue)
		return DROP(internal);
	/* A firewall must see the port that the client asked for. Then socket_assign.h picks. */
	port = known_firewall() ? frame->back.local.port : queue->path.peer.port;
	COUNT(requests);
	if (frame->resumed)
		return report_inward(ctx, frame, port, queue->cpu);
	set_local_port(udp, frame, port);
	if (queue->cpu == WEIR_ANY_CPU || queue->cpu == bpf_get_smp_processor_id() ||
	    (relaying(WEIR_RELAY_ALL) && !can_redirect_from(frame->back.ifindex)))
		return XDP_PASS;
	if (!cpus || bpf_redirect_map(cpus, queue->cpu, 0) != XDP_REDIRECT)
		return DROP(no_queue);
	return XDP_REDIRECT;
}

/* A request arrives on its queue's CPU, unless the controller injected it and named the CPU. */
static __always_inline bool read_local_key(struct sk_reuseport_md *ctx, struct weir_local_key *key)
{
	struct udphdr *udp = ctx->data;
	struct ipv6hdr ipv6;
	struct iphdr ipv4;

	if ((void *)(udp + 1) > ctx->data_end)
		return false;
	key->endpoint.port = bpf_ntohs(udp->dest);
	key->cpu = bpf_get_smp_processor_id();
	if (ctx->eth_protocol == bpf_htons(ETH_P_IPV6)) {
		if (bpf_skb_load_bytes_relative(ctx, 0, &ipv6, sizeof(ipv6), BPF_HDR_START_NET))
			return false;
		__builtin_memcpy(&key->endpoint.addr, &ipv6.daddr, sizeof(ipv6.daddr));
		if (ipv6.hop_limit == WEIR_INWARD_HOP_LIMIT)
			key->cpu = ipv6.flow_lbl[1] << 8 | ipv6.flow_lbl[2];
		return true;
	}
	if (bpf_skb_load_bytes_relative(ctx, 0, &ipv4, sizeof(ipv4), BPF_HDR_START_NET))
		return false;
	map_ipv4(&key->endpoint.addr, ipv4.daddr);
	if (ipv4.ttl == WEIR_INWARD_HOP_LIMIT)
		key->cpu = bpf_ntohs(ipv4.id);
	return true;
}

/* Where this selects no socket, the kernel hashes as it would without Weir. */
SEC("sk_reuseport")
int weir_select(struct sk_reuseport_md *ctx)
{
	struct weir_local_key key = {};
	__u32 *place;

	place = read_local_key(ctx, &key) ? bpf_map_lookup_elem(&weir_locals, &key) : NULL;
	if (place)
		bpf_sk_select_reuseport(ctx, &weir_sockets, place, 0);
	return SK_PASS;
}
