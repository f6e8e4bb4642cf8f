/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Copying a datagram to the controller fragment by fragment, to be reassembled there. It is either
 * a server's fragmented reply, or a request for a local queue that has to wait.
 */
#pragma once

#include "net/frame_copies.h"
#include "proto/payload.h"

/* Only a first fragment has ports. This notes when each came, so that the others are recognised. */
MAP(weir_fragments, LRU_HASH, struct weir_datagram_key, __u64, WEIR_MAX_FRAGMENTED);

struct ipv6_fragment {
	struct ipv6_extension start;
	__be32 id;
};

struct fragment {
	struct weir_datagram_key key;
	__u32 start, end; /* of its data in the frame */
	__u32 offset;	  /* of that in the datagram */
	bool more;
};

static __always_inline bool read_ipv4_fragment(struct bytes bytes, __u32 at, struct fragment *piece)
{
	const struct iphdr *ip = bytes_at(bytes, at, sizeof(*ip));

	if (!ip || ip->protocol != IPPROTO_UDP)
		return false;
	map_ipv4(&piece->key.from, ip->saddr);
	map_ipv4(&piece->key.to, ip->daddr);
	piece->key.id = ip->id;
	piece->start = at + ip->ihl * 4;
	piece->end = at + bpf_ntohs(ip->tot_len);
	piece->offset = (bpf_ntohs(ip->frag_off) & IPV4_OFFSET_MASK) * 8;
	piece->more = ip->frag_off & bpf_htons(IPV4_MORE);
	return true;
}

static __always_inline bool read_ipv6_fragment(struct bytes bytes, __u32 at, struct fragment *piece)
{
	const struct ipv6hdr *ip = bytes_at(bytes, at, sizeof(*ip) + sizeof(struct ipv6_fragment));
	const struct ipv6_fragment *header = (const void *)(ip + 1);

	if (!ip || ip->nexthdr != IPPROTO_FRAGMENT || header->start.next != IPPROTO_UDP)
		return false;
	__builtin_memcpy(&piece->key.from, &ip->saddr, sizeof(ip->saddr));
	__builtin_memcpy(&piece->key.to, &ip->daddr, sizeof(ip->daddr));
	piece->key.id = header->id;
	piece->start = at + sizeof(*ip) + sizeof(*header);
	piece->end = at + sizeof(*ip) + bpf_ntohs(ip->payload_len);
	piece->offset = bpf_ntohs(header->start.fragment) & IPV6_OFFSET_MASK;
	piece->more = header->start.fragment & bpf_htons(IPV6_MORE);
	return true;
}

static __always_inline bool read_fragment(struct xdp_md *ctx, const struct frame *frame,
					  struct fragment *piece)
{
	return (frame->shape.ipv6 ? read_ipv6_fragment(BYTES(ctx), frame->shape.ip, piece) :
				    read_ipv4_fragment(BYTES(ctx), frame->shape.ip, piece)) &&
	       piece->start < piece->end && piece->end <= bpf_xdp_get_buff_len(ctx);
}

static __always_inline bool send_fragment(struct xdp_md *ctx, const struct frame *frame,
					  const struct fragment *piece)
{
	struct weir_parcel *record = start_record(WEIR_PARCEL_FRAGMENT);

	if (!record)
		return false;
	record->path = frame->back;
	record->path.peer.addr = piece->key.from;
	record->path.local.addr = piece->key.to;
	record->id = piece->key.id;
	record->offset = piece->offset;
	record->more = piece->more;
	record->request = frame->held_back;
	return send_record(ctx, piece->start, piece->end - piece->start);
}

/* Copies a first fragment, and notes its datagram and its sender. Returns the verdict. */
__global int take_first_fragment(struct xdp_md *ctx, const struct frame *frame)
{
	const __u64 now = bpf_ktime_get_ns();
	struct fragment piece = {};

	if (!frame || !read_fragment(ctx, frame, &piece))
		return DROP(fragment);
	if (!has_controller())
		return DROP(no_controller);
	if (!send_fragment(ctx, frame, &piece))
		return DROP(slow_path_full);
	bpf_map_update_elem(&weir_fragments, &piece.key, &now, BPF_ANY);
	piece.key.id = WEIR_ANY_DATAGRAM;
	bpf_map_update_elem(&weir_fragments, &piece.key, &now, BPF_ANY);
	COUNT(fragments);
	return XDP_DROP;
}

/* Copies a request that divert() has marked as held back. Returns the verdict. */
__global int hold_back(struct xdp_md *ctx, struct frame *frame)
{
	struct weir_parcel *record;
	struct udphdr *udp;

	if (!frame)
		return DROP(internal);
	COUNT(diverted);
	if (frame->fragment)
		return take_first_fragment(ctx, frame);
	/* The controller tests the checksum, which a virtual device may have left unfinished. */
	find_payload_sum(ctx, frame);
	udp = bytes_at(BYTES(ctx), frame->shape.udp, sizeof(*udp));
	record = start_record(WEIR_PARCEL_FRAGMENT);
	if (!udp || !record)
		return DROP(internal);
	udp->check = udp_checksum(&frame->shape, &frame->back);
	record->path = frame->back;
	record->id = bpf_get_prandom_u32();
	record->request = true;
	return send_record(ctx, frame->shape.udp, frame->ip_end - frame->shape.udp) ?
		       XDP_DROP :
		       DROP(slow_path_full);
}

/*
 * For any fragment but a first. One that has overtaken its first may be part of a reply or be meant
 * for the kernel. So if its sender has sent fragmented replies, both get it. Returns the verdict.
 */
__global int take_later_fragment(struct xdp_md *ctx, const struct frame *frame)
{
	struct fragment piece = {};
	const __u64 *first_ns;
	__u64 id;

	if (!frame || !read_fragment(ctx, frame, &piece))
		return pass();
	first_ns = bpf_map_lookup_elem(&weir_fragments, &piece.key);
	if (first_ns && bpf_ktime_get_ns() < *first_ns + WEIR_REASSEMBLY_NS) {
		if (!send_fragment(ctx, frame, &piece))
			return DROP(slow_path_full);
		COUNT(fragments);
		return XDP_DROP;
	}
	id = piece.key.id;
	piece.key.id = WEIR_ANY_DATAGRAM;
	if (bpf_map_lookup_elem(&weir_fragments, &piece.key) && has_controller()) {
		piece.key.id = id;
		send_fragment(ctx, frame, &piece);
	}
	return pass();
}
