// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Counts the packets that are lost after Weir's program has let go of them: the kernel tells of
 * those only through tracepoints. Those of the transmit path and the cpumap run once for each
 * burst, and return at once if all of it went. The others run only for a packet that is dropped.
 *
 * A tracepoint fires for the whole host, so each program first checks that the interface, cpumap or
 * packet is this box's. This is an object of its own, since a kernel may lack tracing altogether.
 */
#include <linux/errno.h>

#include "net/evidence.h"
#include "service/divert.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define DROP_MANY(reason, count) add_at(offsetof(struct weir_counters, drops.reason), count)

/* Returns the index of a struct net_device that is attached or a member of such a bond, or 0. */
static __always_inline __u32 own_ifindex(__u64 device)
{
	const struct weir_firewall *kernel = lookup(&weir_firewall, 0);
	__u32 ifindex;

	if (!kernel || read_member(device, &kernel->places.device_net) != kernel->net)
		return 0;
	ifindex = read_member(device, &kernel->places.ifindex);
	return lookup(&weir_ports, ifindex) || lookup(&weir_bonds, ifindex) ? ifindex : 0;
}

/* Only these errors will go on. For a full ring or a link that is down, drivers have many others.
 */
static __always_inline void note_refusal(__u32 ifindex, int err)
{
	struct weir_evidence *evidence;

	if (err != -ENXIO && err != -EOPNOTSUPP && err != -EINVAL)
		return;
	evidence = evidence_for(ifindex);
	if (evidence)
		evidence->refused++;
}

/* Its arguments: the device that the frames came in on, the one they left by, sent, lost, error. */
SEC("raw_tp/xdp_devmap_xmit")
int weir_lost_xmit(struct bpf_raw_tracepoint_args *ctx)
{
	struct weir_counters *counters;
	__u32 lost = ctx->args[3];

	if (!lost || !own_ifindex(ctx->args[0]))
		return 0;
	counters = lookup(&weir_counters, 0);
	if (!counters)
		return 0;
	if (lost > counters->withheld)
		counters->drops.xdp_send_failed += lost - counters->withheld;
	counters->withheld = 0;
	note_refusal(own_ifindex(ctx->args[1]), (int)ctx->args[4]);
	return 0;
}

/* A veth sends the frames of XDP_TX in bursts. Its arguments: the device, sent, lost, error. */
SEC("raw_tp/xdp_bulk_tx")
int weir_lost_bulk(struct bpf_raw_tracepoint_args *ctx)
{
	const __u32 lost = ctx->args[2];
	const __u32 ifindex = lost ? own_ifindex(ctx->args[0]) : 0;

	if (!ifindex)
		return 0;
	DROP_MANY(xdp_send_failed, lost);
	note_refusal(ifindex, (int)ctx->args[3]);
	return 0;
}

/* Its arguments: the device, the program, the verdict. A redirect has a tracepoint of its own. */
SEC("raw_tp/xdp_exception")
int weir_lost_tx(struct bpf_raw_tracepoint_args *ctx)
{
	if ((__u32)ctx->args[2] == XDP_TX && own_ifindex(ctx->args[0]))
		DROP_MANY(xdp_send_failed, 1);
	return 0;
}

/* Its arguments: the device, the program, the target, the error, the map's type, id and key. */
SEC("raw_tp/xdp_redirect_err")
int weir_lost_redir(struct bpf_raw_tracepoint_args *ctx)
{
	const int err = (int)ctx->args[3];
	const __u32 map_type = ctx->args[4];

	/* In generic mode a full cpumap comes here as well as to its own tracepoint. */
	if ((map_type == BPF_MAP_TYPE_CPUMAP && err == -ENOSPC) || !own_ifindex(ctx->args[0]))
		return 0;
	DROP_MANY(redirect_failed, 1);
	/* The keys of weir_egress are the interfaces' indexes. */
	if (map_type == BPF_MAP_TYPE_DEVMAP_HASH && err == -EOPNOTSUPP)
		note_refusal(ctx->args[6], err);
	return 0;
}

/* The arguments of both of a cpumap's tracepoints begin: the map's id, handled, lost. */
static __always_inline int count_cpumap_losses(struct bpf_raw_tracepoint_args *ctx)
{
	const struct weir_firewall *kernel;
	const __u32 lost = ctx->args[2];
	__u64 address;
	void *cpumap;

	if (!lost)
		return 0;
	kernel = lookup(&weir_firewall, 0);
	cpumap = lookup(&weir_cpus, 0);
	/* The verifier allows no sum with a map's pointer, but does with a copy that it lost track
	 * of. */
	if (kernel && cpumap && !bpf_probe_read_kernel(&address, sizeof(address), &cpumap) &&
	    read_member(address, &kernel->places.map_id) == (__u32)ctx->args[0])
		DROP_MANY(cpu_full, lost);
	return 0;
}

SEC("raw_tp/xdp_cpumap_enqueue")
int weir_lost_cpu(struct bpf_raw_tracepoint_args *ctx)
{
	return count_cpumap_losses(ctx);
}

/* The CPU's thread loses frames for which it gets no memory. */
SEC("raw_tp/xdp_cpumap_kthread")
int weir_lost_skb(struct bpf_raw_tracepoint_args *ctx)
{
	return count_cpumap_losses(ctx);
}

/* Copies from a struct sk_buff's packet, at the header whose offset that member holds. */
static __always_inline bool read_header(__u64 skb, const struct weir_hook_places *places,
					const struct weir_member_span *header, void *to, __u32 size)
{
	const __u64 at = read_member(skb, &places->head) + read_member(skb, header);

	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the helper checks the address */
	return !bpf_probe_read_kernel(to, size, (void *)at);
}

/* Returns false unless the packet is UDP. */
static __always_inline bool read_destination(__u64 skb, const struct weir_hook_places *places,
					     struct weir_endpoint *to)
{
	struct udphdr udp;
	union {
		struct iphdr v4;
		struct ipv6hdr v6;
	} ip;

	if (!read_header(skb, places, &places->network_header, &ip, sizeof(ip)) ||
	    !read_header(skb, places, &places->transport_header, &udp, sizeof(udp)))
		return false;
	to->port = bpf_ntohs(udp.dest);
	if (ip.v4.version == 4) {
		map_ipv4(&to->addr, ip.v4.daddr);
		return ip.v4.protocol == IPPROTO_UDP;
	}
	__builtin_memcpy(&to->addr, &ip.v6.daddr, sizeof(to->addr));
	/* Any other value is UDP, or an extension header. */
	return ip.v6.version == 6 && ip.v6.nexthdr != IPPROTO_TCP &&
	       ip.v6.nexthdr != IPPROTO_ICMPV6;
}

static __always_inline __u64 read_net(__u64 skb, const struct weir_hook_places *places)
{
	return read_member(read_member(skb, &places->device), &places->device_net);
}

/* Whether a packet that a socket had no room for was for a local queue, or a join. */
static __always_inline bool was_for_box(__u64 skb, const struct weir_firewall *kernel)
{
	struct weir_local_key key = { .cpu = WEIR_ANY_CPU };
	const __u64 net = read_net(skb, &kernel->places);
	const struct weir_listener *listener;
	const struct weir_service *service;

	/* UDP overwrites the device before it finds the host out of memory for sockets. */
	if ((net != kernel->net && net != ~0ULL) ||
	    !read_destination(skb, &kernel->places, &key.endpoint))
		return false;
	if (bpf_map_lookup_elem(&weir_locals, &key))
		return true;
	listener = find_listener(&key.endpoint);
	if (!listener || listener->kind != WEIR_LISTENER_SERVICE)
		return listener && listener->kind == WEIR_LISTENER_AGGREGATION;
	/*
	 * Behind a firewall a local queue's request keeps the service's port. Other services'
	 * requests were for the slow path's socket, whose losses the controller counts.
	 */
	service = lookup(&weir_services, listener->service);
	return service && has_local_queues(service, listener->service);
}

/*
 * Whether a packet that send_itself() tagged was lost on its way out. The tag stays on through a
 * veth or lo, and what the receiver then drops is not Weir's loss.
 */
static __always_inline bool was_leaving(__u64 skb, __u32 reason, const struct weir_firewall *kernel)
{
	const struct weir_hook_places *places = &kernel->places;

	/* A receiver takes the MAC header off, and notes its device once the packet is past its
	 * ring. */
	if (read_member(skb, &places->data) !=
	    read_member(skb, &places->head) + read_member(skb, &places->mac_header))
		return !read_member(skb, &places->arrived_on);
	/* Some drivers free each packet that they have sent as if it were dropped, with no reason.
	 */
	return reason != kernel->reasons.none && read_net(skb, places) == kernel->net;
}

/* Its arguments begin: the packet, the code that dropped it, the reason. */
SEC("raw_tp/kfree_skb")
int weir_lost_drop(struct bpf_raw_tracepoint_args *ctx)
{
	const struct weir_firewall *kernel = lookup(&weir_firewall, 0);
	const __u32 reason = ctx->args[2];
	const __u64 skb = ctx->args[0];

	/* Every batch that weir_batch has added ends as a drop at TC ingress. */
	if (!kernel || !kernel->tag || reason == kernel->reasons.tc_ingress)
		return 0;
	if (reason == kernel->reasons.socket_full || reason == kernel->reasons.sockets_full) {
		if (was_for_box(skb, kernel))
			DROP_MANY(socket_full, 1);
	} else if (read_member(skb, &kernel->places.tc_index) == kernel->tag &&
		   was_leaving(skb, reason, kernel)) {
		DROP_MANY(tc_send_failed, 1);
	}
	return 0;
}
