// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Counts the packets that are lost after Weir's program has let go of them: the kernel tells of
 * those only through tracepoints. None of these runs for a packet that arrives safely; those of the
 * transmit path and the cpumap run once for each burst, and return at once if all of it went.
 *
 * A tracepoint fires for the whole host, so each program first checks that the interface, cpumap or
 * socket is this box's. This is an object of its own, since a kernel may lack tracing altogether.
 */
#include <linux/errno.h>

#include "net/evidence.h"
#include "service/steer.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

static __always_inline void add_at(size_t offset, __u32 count)
{
	void *counters = lookup(&weir_counters, 0);

	if (counters)
		*(__u64 *)(counters + offset) += count;
}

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

/* Reads where a struct sock is bound. Returns false if that is to all addresses. */
static __always_inline bool read_binding(__u64 socket, const struct weir_hook_places *places,
					 struct weir_endpoint *bound)
{
	const struct weir_member_span half = { places->bound_ipv6.offset,
					       places->bound_ipv6.size / 2 };
	const __u64 ipv6[] = { read_member(socket, &half), read_member(socket + half.size, &half) };
	const __be32 ipv4 = read_member(socket, &places->bound_ipv4);

	bound->port = read_member(socket, &places->bound_port);
	if (ipv6[0] || ipv6[1])
		__builtin_memcpy(&bound->addr, ipv6, sizeof(ipv6));
	else
		map_ipv4(&bound->addr, ipv4);
	return ipv6[0] || ipv6[1] || ipv4;
}

struct port_search {
	__u32 port;
	bool found;
};

static long match_port(void *map __attribute__((unused)), const struct weir_local_key *key,
		       void *value __attribute__((unused)), struct port_search *search)
{
	search->found = key->endpoint.port == search->port;
	return search->found;
}

/* Whether the socket is a local queue's. Only one that is bound to all addresses takes a search. */
static __always_inline bool is_own_socket(__u64 socket, const struct weir_hook_places *places)
{
	struct weir_local_key key = { .cpu = WEIR_ANY_CPU };
	const bool has_address = read_binding(socket, places, &key.endpoint);
	struct port_search search = { key.endpoint.port, false };

	if (has_address)
		return bpf_map_lookup_elem(&weir_locals, &key);
	bpf_for_each_map_elem(&weir_locals, match_port, &search, 0);
	return search.found;
}

/* Its arguments begin: the error, the socket. */
SEC("raw_tp/udp_fail_queue_rcv_skb")
int weir_lost_sock(struct bpf_raw_tracepoint_args *ctx)
{
	const struct weir_firewall *kernel = lookup(&weir_firewall, 0);
	const struct weir_config *config = lookup(&weir_config, 0);

	if (!config || !config->watch) /* no queue is local */
		return 0;
	if (kernel && read_member(ctx->args[1], &kernel->places.socket_net) == kernel->net &&
	    is_own_socket(ctx->args[1], &kernel->places))
		DROP_MANY(socket_full, 1);
	return 0;
}
