/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Frames: what both jobs need to receive and send them. This is the folder's main header.
 *
 * frame_parse() reads a packet's Ethernet, IP and UDP headers into a struct frame, which then
 * travels with it through the program. A job decides where the packet goes, as a struct weir_path,
 * and calls forward() (forward.h). That checks the path's MTU (mtu.h), readdresses the frame in
 * place with frame_write(), and sends it, or hands it off to a later program.
 *
 * base.h has the map and packet helpers, instance.h the shared maps and the counters, notice.h the
 * cutting of a result to its header, and tracer.h the events for 'weir trace'.
 */
#pragma once

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

#include "layout/slow_path.h"
#include "net/base.h"

#define VLAN_LEN	   4
#define VLAN_ID_MASK	   0x0fff
#define IPV4_DONT_FRAGMENT 0x4000
#define IPV4_MORE	   0x2000
#define IPV4_OFFSET_MASK   0x1fff
#define IPV4_MAX_WORDS	   15
#define IPV6_MORE	   0x0001
#define IPV6_OFFSET_MASK   0xfff8
#define ECN_CONGESTED	   3
#define HOP_LIMIT	   64
#define FAMILY_IPV4	   2 /* AF_INET, which only libc defines */

struct vlan_tag {
	__be16 tci;
	__be16 proto;
};

/* The first bytes of any IPv6 extension header. */
struct ipv6_extension {
	__u8 next;
	__u8 length;
	__be16 fragment;
};

/*
 * A frame's header offsets and lengths: all that rewriting the headers needs. It has nothing to do
 * with a job's shape, and keeps its name because the pinned handoffs contain it.
 */
struct shape {
	__u16 ip;
	__u16 udp;
	__u16 payload_len;
	__u8 ipv6;
	__u8 checksummed;
	__u32 payload_sum; /* the payload's part of the UDP checksum */
};

enum frame_kind {
	FRAME_OTHER,
	FRAME_LATER_FRAGMENT,
	FRAME_ICMP, /* its header is at shape.udp */
};

struct frame {
	struct weir_path back; /* leads to the sender */
	struct shape shape;
	__u32 ip_end;
	__u16 udp_check;
	bool fragment;	       /* the first of several; of a request, payload_len is what it has */
	bool marked;	       /* by ECN, as having met congestion */
	__u8 kind;	       /* an enum frame_kind, if it is not UDP with a header */
	bool of_service;       /* a request or a reply */
	__u8 service;	       /* of a request */
	bool inward : 1;       /* scheduled already, by the controller: see WEIR_INWARD_HOP_LIMIT */
	bool held_back : 1;    /* a request for a local queue, which must wait in the controller */
	bool resumed : 1;      /* by the controller, from the slow path: see resume.h */
	bool behind_write : 1; /* and its client has a write that is still being replicated */
};

static __always_inline __u32 payload_offset(const struct frame *frame)
{
	return frame->shape.udp + sizeof(struct udphdr);
}

static __always_inline __u32 *addr_words(const struct weir_addr *addr)
{
	return (__u32 *)addr;
}

static __always_inline bool same_addr(const struct weir_addr *a, const struct weir_addr *b)
{
	const __u32 *x = addr_words(a), *y = addr_words(b);

	return x[3] == y[3] && x[2] == y[2] && x[1] == y[1] && x[0] == y[0];
}

/* memcpy() would go a byte at a time. */
static __always_inline void copy_mac(__u8 *to, const __u8 *from)
{
	for (int i = 0; i < ETH_ALEN / 2; i++)
		((__u16 *)to)[i] = ((const __u16 *)from)[i];
}

static __always_inline void map_ipv4(struct weir_addr *addr, __be32 ipv4)
{
	addr_words(addr)[2] = bpf_htonl(0xffff);
	addr_words(addr)[3] = ipv4;
}

static __always_inline bool is_ipv4(const struct weir_addr *addr)
{
	const __u32 *words = addr_words(addr);

	return !words[0] && !words[1] && words[2] == bpf_htonl(0xffff);
}

static __always_inline __u32 ip_header_length(const struct shape *shape)
{
	return shape->ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr);
}

static __always_inline bool is_marked(__u8 traffic_class)
{
	return (traffic_class & ECN_CONGESTED) == ECN_CONGESTED;
}

static __always_inline bool parse_ipv4(struct bytes bytes, struct frame *frame)
{
	struct iphdr *ip = bytes_at(bytes, frame->shape.ip, sizeof(*ip));

	if (!ip || ip->version != 4 || ip->ihl < 5)
		return false;
	frame->shape.udp = frame->shape.ip + ip->ihl * 4;
	if (ip->frag_off & bpf_htons(IPV4_OFFSET_MASK))
		frame->kind = FRAME_LATER_FRAGMENT;
	else if (ip->protocol == IPPROTO_ICMP)
		frame->kind = FRAME_ICMP;
	if (frame->kind || ip->protocol != IPPROTO_UDP)
		return false;
	frame->fragment = ip->frag_off & bpf_htons(IPV4_MORE);
	frame->marked = is_marked(ip->tos);
	frame->inward = ip->ttl == WEIR_INWARD_HOP_LIMIT;
	frame->ip_end = frame->shape.ip + bpf_ntohs(ip->tot_len);
	map_ipv4(&frame->back.peer.addr, ip->saddr);
	map_ipv4(&frame->back.local.addr, ip->daddr);
	return true;
}

/* Steps over an extension header at shape.udp, if next is one, and returns what is there then. */
static __always_inline __u8 skip_extension(struct bytes bytes, struct frame *frame, __u8 next)
{
	struct ipv6_extension *extension;

	if (next != IPPROTO_FRAGMENT && next != IPPROTO_HOPOPTS && next != IPPROTO_DSTOPTS)
		return next;
	extension = bytes_at(bytes, frame->shape.udp, sizeof(*extension));
	if (!extension)
		return IPPROTO_NONE;
	if (next != IPPROTO_FRAGMENT) {
		frame->shape.udp += 8 + extension->length * 8;
		return extension->next;
	}
	frame->fragment = extension->fragment & bpf_htons(IPV6_MORE);
	frame->shape.udp += 8;
	if (!(extension->fragment & bpf_htons(IPV6_OFFSET_MASK)))
		return extension->next;
	frame->kind = FRAME_LATER_FRAGMENT;
	return IPPROTO_NONE;
}

static __always_inline bool parse_ipv6(struct bytes bytes, struct frame *frame)
{
	struct ipv6hdr *ip = bytes_at(bytes, frame->shape.ip, sizeof(*ip));
	__u8 next;

	/* A mapped address is not valid on the wire, and would pass for an IPv4 listener. */
	if (!ip || ip->version != 6 ||
	    (!ip->daddr.in6_u.u6_addr32[0] && ip->daddr.in6_u.u6_addr32[2]))
		return false;
	frame->shape.ipv6 = true;
	frame->marked = is_marked(ip->flow_lbl[0] >> 4);
	frame->inward = ip->hop_limit == WEIR_INWARD_HOP_LIMIT;
	frame->shape.udp = frame->shape.ip + sizeof(*ip);
	frame->ip_end = frame->shape.udp + bpf_ntohs(ip->payload_len);
	__builtin_memcpy(&frame->back.peer.addr, &ip->saddr, sizeof(ip->saddr));
	__builtin_memcpy(&frame->back.local.addr, &ip->daddr, sizeof(ip->daddr));

	/* Up to three extension headers. A NIC that runs this code cannot take a loop. */
	next = skip_extension(bytes, frame, ip->nexthdr);
	next = skip_extension(bytes, frame, next);
	next = skip_extension(bytes, frame, next);
	if (next == IPPROTO_ICMPV6)
		frame->kind = FRAME_ICMP;
	return next == IPPROTO_UDP;
}

/* Fills a zeroed frame, but for its interface, and says whether it is UDP. */
static __always_inline bool frame_parse(struct bytes bytes, struct frame *frame)
{
	struct ethhdr *eth = bytes_at(bytes, 0, sizeof(*eth) + VLAN_LEN);
	struct udphdr *udp;
	__be16 proto;

	if (!eth)
		return false;
	proto = eth->h_proto;
	frame->shape.ip = sizeof(*eth);
	if (proto == bpf_htons(ETH_P_8021Q)) {
		struct vlan_tag *tag = (void *)(eth + 1);

		frame->back.vlan = bpf_ntohs(tag->tci) & VLAN_ID_MASK;
		frame->shape.ip += VLAN_LEN;
		proto = tag->proto;
	}
	if (!(proto == bpf_htons(ETH_P_IP) && parse_ipv4(bytes, frame)) &&
	    !(proto == bpf_htons(ETH_P_IPV6) && parse_ipv6(bytes, frame)))
		return false;

	udp = bytes_at(bytes, frame->shape.udp, sizeof(*udp));
	if (!udp)
		return false;
	frame->back.peer.port = bpf_ntohs(udp->source);
	frame->back.local.port = bpf_ntohs(udp->dest);
	frame->shape.payload_len = bpf_ntohs(udp->len) - sizeof(*udp);
	frame->udp_check = udp->check;
	copy_mac(frame->back.next_hop_mac, eth->h_source);
	copy_mac(frame->back.local_mac, eth->h_dest);
	return true;
}

/* Whether the lengths in the headers agree with each other and with what arrived. */
static __always_inline bool frame_is_whole(struct xdp_md *ctx, const struct frame *frame)
{
	return payload_offset(frame) + frame->shape.payload_len == frame->ip_end &&
	       frame->ip_end <= bpf_xdp_get_buff_len(ctx);
}

/* Shortens payload_len to what a first fragment holds. Returns false if its lengths are wrong. */
static __always_inline bool cut_to_fragment(struct frame *frame)
{
	__u32 present = frame->ip_end - payload_offset(frame);

	if (present >= frame->shape.payload_len)
		return false;
	frame->shape.payload_len = present;
	return true;
}

/* Ones' complement sums, kept in network order throughout. */

static __always_inline __u16 sum_fold(__u64 sum)
{
	sum = (sum & 0xffffffff) + (sum >> 32);
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}

static __always_inline __u16 udp_length(const struct shape *shape)
{
	return bpf_htons(shape->payload_len + sizeof(struct udphdr));
}

static __always_inline __u16 pseudo_header_sum(const struct shape *shape,
					       const struct weir_path *path)
{
	__u64 sum = bpf_htons(IPPROTO_UDP) + udp_length(shape);

	/* The ::ffff before an IPv4 address counts as zero in ones' complement. */
	for (int i = 0; i < 4; i++)
		sum += (__u64)addr_words(&path->local.addr)[i] + addr_words(&path->peer.addr)[i];
	return sum_fold(sum);
}

/* All that the UDP checksum covers but the payload. It is the same in both directions. */
static __always_inline __u16 headers_sum(const struct shape *shape, const struct weir_path *path)
{
	return sum_fold((__u64)pseudo_header_sum(shape, path) + udp_length(shape) +
			bpf_htons(path->local.port) + bpf_htons(path->peer.port));
}

static __always_inline __u16 udp_checksum(const struct shape *shape, const struct weir_path *path)
{
	__u16 check = ~sum_fold((__u64)headers_sum(shape, path) + shape->payload_sum);

	return !shape->checksummed ? 0 : check ?: 0xffff;
}

static __always_inline bool write_ethernet(struct bytes bytes, const struct shape *shape,
					   const struct weir_path *path)
{
	struct ethhdr *eth = bytes_at(bytes, 0, sizeof(*eth) + VLAN_LEN);
	__be16 proto = shape->ipv6 ? bpf_htons(ETH_P_IPV6) : bpf_htons(ETH_P_IP);
	struct vlan_tag *tag;

	if (!eth)
		return false;
	copy_mac(eth->h_dest, path->next_hop_mac);
	copy_mac(eth->h_source, path->local_mac);
	if (shape->ip == sizeof(*eth)) {
		eth->h_proto = proto;
		return true;
	}
	tag = (void *)(eth + 1);
	eth->h_proto = bpf_htons(ETH_P_8021Q);
	tag->tci = bpf_htons(path->vlan);
	tag->proto = proto;
	return true;
}

static __always_inline bool write_ipv4(struct bytes bytes, const struct shape *shape,
				       const struct weir_path *path)
{
	struct iphdr *ip = bytes_at(bytes, shape->ip, sizeof(*ip));
	__u32 *words = (__u32 *)ip;
	__u64 sum = 0;

	if (!ip)
		return false;
	/*
	 * The sender's IP options do not apply to the new path, and the frame cannot shrink. So
	 * they are zeroed, which ends their list and adds nothing to the checksum.
	 */
	for (int i = sizeof(*ip) / 4; i < IPV4_MAX_WORDS && i < ip->ihl; i++) {
		if ((void *)(words + i + 1) > bytes.end)
			return false;
		words[i] = 0;
	}
	/* GRO merges only packets whose ids rise by one or stay the same. */
	if (ip->frag_off & bpf_htons(IPV4_DONT_FRAGMENT))
		ip->id = 0;
	ip->ttl = HOP_LIMIT;
	ip->saddr = addr_words(&path->local.addr)[3];
	ip->daddr = addr_words(&path->peer.addr)[3];
	ip->check = 0;
	for (unsigned int i = 0; i < sizeof(*ip) / 4; i++)
		sum += words[i];
	ip->check = ~sum_fold(sum);
	return true;
}

static __always_inline bool write_ipv6(struct bytes bytes, const struct shape *shape,
				       const struct weir_path *path)
{
	struct ipv6hdr *ip = bytes_at(bytes, shape->ip, sizeof(*ip));

	if (!ip)
		return false;
	/* The sender's flow label would vary within one flow, which stops GRO and upsets ECMP. */
	*(__be32 *)ip &= bpf_htonl(0xfff00000);
	ip->hop_limit = HOP_LIMIT;
	__builtin_memcpy(&ip->saddr, &path->local.addr, sizeof(ip->saddr));
	__builtin_memcpy(&ip->daddr, &path->peer.addr, sizeof(ip->daddr));
	return true;
}

/* Writes the IP and UDP lengths of a frame whose payload_len has changed. Address it next. */
static __always_inline bool write_lengths(struct bytes bytes, const struct shape *shape)
{
	struct udphdr *udp = bytes_at(bytes, shape->udp, sizeof(*udp));
	void *ip = bytes_at(bytes, shape->ip, sizeof(struct iphdr));
	__u16 length = shape->udp - shape->ip + sizeof(*udp) + shape->payload_len;

	if (!udp || !ip)
		return false;
	udp->len = udp_length(shape);
	if (shape->ipv6)
		((struct ipv6hdr *)ip)->payload_len = bpf_htons(length - sizeof(struct ipv6hdr));
	else
		((struct iphdr *)ip)->tot_len = bpf_htons(length);
	return true;
}

/* Addresses the frame along path. It must have a VLAN tag already if the path needs one. */
static __always_inline bool frame_write(struct bytes bytes, const struct shape *shape,
					const struct weir_path *path)
{
	struct udphdr *udp = bytes_at(bytes, shape->udp, sizeof(*udp));

	if (!udp)
		return false;
	udp->source = bpf_htons(path->local.port);
	udp->dest = bpf_htons(path->peer.port);
	udp->check = udp_checksum(shape, path);
	return write_ethernet(bytes, shape, path) &&
	       (shape->ipv6 ? write_ipv6(bytes, shape, path) : write_ipv4(bytes, shape, path));
}

/* As the start of a source address this has the group bit set, so no valid frame carries it. */
#define MARK_MAGIC 0x5257

/* Over the MAC addresses of a frame that XDP has handed to a later program: see forward.h. */
struct mark {
	__u32 stamp;
	__u16 cpu;
	__u16 magic;
	__u32 cookie;
};

static __always_inline const struct mark *find_mark(struct bytes bytes)
{
	const struct mark *mark = bytes_at(bytes, 0, sizeof(*mark));

	return mark && mark->magic == MARK_MAGIC ? mark : NULL;
}
