/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* How large a packet may be on its way to a client or a server, and sending one that is larger. */
#pragma once

#include "net/frame.h"
#include "net/frame_copies.h"

#define UNKNOWN_MTU 0xffff

MAP(weir_mtus, LRU_HASH, struct weir_addr, struct weir_path_mtu, WEIR_MAX_NARROW_PATHS);

static __always_inline __u32 ip_length(const struct shape *shape)
{
	return shape->udp - shape->ip + sizeof(struct udphdr) + shape->payload_len;
}

static __always_inline __u32 link_mtu(void *ctx, __u32 ifindex)
{
	__u32 mtu = 1; /* the helper takes a length here, and gives the MTU in its place */

	return bpf_check_mtu(ctx, ifindex, &mtu, 0, 0) < 0 ? UNKNOWN_MTU : mtu;
}

static __always_inline bool exceeds_mtu(void *ctx, const struct shape *shape, __u32 ifindex)
{
	return ip_length(shape) > link_mtu(ctx, ifindex);
}

/* The MTU that routers have reported for the way to path's peer, or UNKNOWN_MTU. */
__global int reported_mtu(const struct weir_path *path)
{
	const struct weir_path_mtu *known;
	struct weir_addr peer;

	if (!path)
		return UNKNOWN_MTU;
	/* Linux 6.1 takes no map key that points into a global function's argument. */
	peer = path->peer.addr;
	known = bpf_map_lookup_elem(&weir_mtus, &peer);
	return known && bpf_ktime_get_ns() < known->until_ns ? (int)known->mtu : UNKNOWN_MTU;
}

/* The path's MTU. Routers' reports are not looked up for a length that every path carries. */
static __always_inline __u32 path_mtu(struct xdp_md *ctx, const struct weir_path *path,
				      __u32 length)
{
	__u32 link = link_mtu(ctx, path->ifindex);
	__u32 reported = length > WEIR_LEAST_IPV4_MTU ? reported_mtu(path) : UNKNOWN_MTU;

	return reported < link ? reported : link;
}

/* Takes a router's word for the MTU of path, within the bounds that Linux sets on it. */
static __always_inline void learn_mtu(const struct weir_path *path, bool ipv6, __u32 mtu)
{
	const __u32 least = ipv6 ? WEIR_LEAST_IPV6_MTU : WEIR_LEAST_IPV4_MTU;
	const struct weir_path_mtu learned = { bpf_ktime_get_ns() + WEIR_PATH_MTU_NS,
					       mtu < least ? least : mtu, 0 };

	if (learned.mtu < (__u32)reported_mtu(path))
		bpf_map_update_elem(&weir_mtus, &path->peer.addr, &learned, BPF_ANY);
}

/* XDP cannot cut a frame in two, so the controller does. Returns the verdict. */
static __always_inline int send_in_fragments(struct xdp_md *ctx, const struct frame *frame,
					     const struct weir_path *path, __u32 mtu)
{
	struct weir_parcel *record = start_record(WEIR_PARCEL_TOO_BIG);

	if (!record || !has_controller())
		return DROP(too_big);
	record->path = *path;
	record->mtu = mtu;
	record->udp_check = udp_checksum(&frame->shape, path);
	if (!send_record(ctx, payload_offset(frame), frame->shape.payload_len))
		return DROP(slow_path_full);
	COUNT(oversized);
	return XDP_DROP;
}
