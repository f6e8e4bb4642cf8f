/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Heeding the ICMP errors that a service's packets meet. The kernel cannot, since no socket of its
 * own sent them.
 */
#pragma once

#include "net/mtu.h"
#include "service/schedule.h"
#include "service/unreachable.h"

#define ICMP_UNREACHABLE   3
#define ICMP_MUST_FRAGMENT 4 /* a code of that */
#define ICMPV6_UNREACHABLE 1
#define ICMPV6_TOO_BIG	   2
/* How far into an error's frame the quoted headers reach, with room for some options. */
#define QUOTED_END 192

/* In both IP versions. The start of the packet that met the error follows. */
struct icmp_error {
	__u8 type;
	__u8 code;
	__be16 check;
	__be32 mtu; /* in IPv4, only its low half */
};

static __always_inline bool says_unreachable(const struct icmp_error *error, bool ipv6)
{
	return error->type == (ipv6 ? ICMPV6_UNREACHABLE : ICMP_UNREACHABLE);
}

static __always_inline bool says_too_big(const struct icmp_error *error, bool ipv6)
{
	return ipv6 ? error->type == ICMPV6_TOO_BIG :
		      error->type == ICMP_UNREACHABLE && error->code == ICMP_MUST_FRAGMENT;
}

/* Reads the quoted packet as though it were coming back: its destination becomes the peer. */
static __always_inline bool read_quoted(struct bytes bytes, bool ipv6, struct frame *quoted)
{
	const struct udphdr *udp;
	struct weir_addr source;

	if (!(ipv6 ? parse_ipv6(bytes, quoted) : parse_ipv4(bytes, quoted)))
		return false;
	udp = bytes_at(bytes, quoted->shape.udp, sizeof(*udp));
	if (!udp)
		return false;
	source = quoted->back.peer.addr;
	quoted->back.peer = (struct weir_endpoint){ quoted->back.local.addr, bpf_ntohs(udp->dest) };
	quoted->back.local = (struct weir_endpoint){ source, bpf_ntohs(udp->source) };
	return true;
}

/*
 * A request may have kept its client's address. An error about that one may mean only that the
 * server's firewall rejects this client, and must not take the queue from all the others.
 */
static __always_inline bool is_from_box(const struct frame *quoted, __u32 index)
{
	const struct weir_queue *queue = lookup(&weir_queues, index);

	return queue && same_addr(&queue->path.local.addr, &quoted->back.local.addr);
}

/* An ICMP message that this host sends may say that a local queue's socket has gone. */
__global int heed_own_icmp(struct __sk_buff *skb, const struct frame *frame)
{
	const struct icmp_error *error =
		frame ? bytes_at(BYTES(skb), frame->shape.udp, sizeof(*error)) : NULL;
	struct frame quoted = {};

	if (!error || !says_unreachable(error, frame->shape.ipv6))
		return 0;
	quoted.shape.ip = frame->shape.udp + sizeof(*error);
	/* The kernel may keep the quoted packet in pages. */
	bpf_skb_pull_data(skb, skb->len < QUOTED_END ? skb->len : QUOTED_END);
	if (read_quoted(BYTES(skb), frame->shape.ipv6, &quoted))
		note_own_unreachable(skb, &quoted, frame->shape.ipv6);
	return 0;
}

/* The frame's ICMP header is at shape.udp. The kernel gets the frame in any case. */
__global int heed_icmp(struct xdp_md *ctx, const struct frame *frame)
{
	const struct weir_listener *listener;
	const struct icmp_error *error;
	struct frame quoted = {};
	const __u32 *queue;
	bool ipv6;

	error = frame ? bytes_at(BYTES(ctx), frame->shape.udp, sizeof(*error)) : NULL;
	if (!error)
		return pass();
	ipv6 = frame->shape.ipv6;
	if (!says_unreachable(error, ipv6) && !says_too_big(error, ipv6))
		return pass();
	quoted.shape.ip = frame->shape.udp + sizeof(*error);
	if (!read_quoted(BYTES(ctx), ipv6, &quoted))
		return pass();

	queue = replying_queue(&quoted);
	listener = find_listener(&quoted.back.local);
	if (!says_too_big(error, ipv6)) {
		if (queue && comes_from_queue(frame, *queue) && is_from_box(&quoted, *queue) &&
		    quotes_request(ctx, &quoted, *queue, ipv6))
			note_unreachable(*queue, error->code, ipv6);
	} else if (queue || (listener && listener->kind == WEIR_LISTENER_SERVICE)) {
		learn_mtu(&quoted.back, ipv6, bpf_ntohl(error->mtu) & (ipv6 ? ~0U : 0xffff));
		COUNT(mtu_reports);
	}
	return pass();
}
