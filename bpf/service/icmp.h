/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Acting on the ICMP errors that a service's packets cause: "too big" lowers the path's MTU, and
 * "unreachable" takes the queue out of use. The kernel cannot, since none of its sockets sent them.
 */
#pragma once

#include "net/mtu.h"
#include "service/replies.h"

#define ICMP_UNREACHABLE   3
#define ICMP_CLOSED_PORT   3 /* codes of that type */
#define ICMP_MUST_FRAGMENT 4
#define ICMPV6_UNREACHABLE 1
#define ICMPV6_CLOSED_PORT 4 /* a code of that type */
#define ICMPV6_TOO_BIG	   2
/* How far into an error's frame the quoted headers reach, with room for some options. */
#define QUOTED_END 192
/* The slow path puts this much between a request's UDP header and its payload. */
#define PROXY_HEADER_LEN(ipv6) ((ipv6) ? 52 : 28)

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
 * Whether the quoted request had the box's source address. An error about one that kept its
 * client's may mean only that the server's firewall rejects that client, and must not take the
 * queue from all the others.
 */
static __always_inline bool is_from_box(const struct frame *quoted, __u32 index)
{
	const struct weir_queue *queue = lookup(&weir_queues, index);

	return queue && same_addr(&queue->path.local.addr, &quoted->back.local.addr);
}

/*
 * Whether the packet that an ICMP error quotes is a request that the queue was sent. Anyone can
 * write an error, but only one who saw the request knows its ticket.
 */
__global int quotes_request(struct xdp_md *ctx, const struct frame *quoted, __u32 index, bool ipv6)
{
	const struct weir_queue *queue = lookup(&weir_queues, index);
	const struct weir_service *service = queue ? lookup(&weir_services, queue->service) : NULL;
	const struct weir_request *entry;
	struct weir_request_table *page;
	__u32 offset, ticket;
	__be64 bytes = 0;

	if (!quoted || !service)
		return false;
	offset = payload_offset(quoted) + service->id_at.offset;
	if (service->client_address == WEIR_CLIENT_PROXY)
		offset += PROXY_HEADER_LEN(ipv6);
	if (bpf_xdp_load_bytes(ctx, offset, &bytes, field_length(service->id_at)))
		return false;
	ticket = ticket_from(service, quoted->back.local.port, field_value(service->id_at, bytes));
	if (is_one_way_ticket(service, ticket))
		return true;
	page = page_for(index, lookup(&weir_loads, index), ticket);
	if (!page)
		return false;
	entry = entry_for(page, ticket);
	return entry->state != WEIR_REQUEST_FREE && entry->ticket == ticket && !entry->answered;
}

/* Takes the queue out of use, given the code of a "destination unreachable" about it. */
__global int note_unreachable(__u32 queue, __u32 code, bool ipv6)
{
	struct weir_load *load = lookup(&weir_loads, queue);
	struct weir_outlook *outlook = outlook_of(queue);
	__u64 now = bpf_ktime_get_ns();

	if (!load || !outlook)
		return 0;
	bpf_spin_lock(&load->lock);
	/* Only a closed port shows that the queue's earlier requests are gone. Other errors come
	 * from the network, and the server may still hold them. */
	if (code == (ipv6 ? ICMPV6_CLOSED_PORT : ICMP_CLOSED_PORT))
		weir_note_refusal(outlook, &load->ledger, now);
	else
		weir_note_trouble(outlook, WEIR_TROUBLE_SILENT, now);
	bpf_spin_unlock(&load->lock);
	return 0;
}

/*
 * Takes the queue out of use if it has that port. Being global keeps its caller's loop verifiable.
 */
__global int refuse_if_at(__u32 index, __u32 port)
{
	const struct weir_queue *queue = lookup(&weir_queues, index);

	if (queue && queue->path.peer.port == port)
		note_unreachable(index, ICMP_CLOSED_PORT, false);
	return 0;
}

/*
 * For the packet that this host's own kernel quotes in a "destination unreachable". The firewall
 * sends those too, to clients that it rejects, so this checks that the server's socket is gone.
 */
__global int note_own_unreachable(struct __sk_buff *skb, const struct frame *quoted, bool ipv6)
{
	const struct weir_service *service;
	const struct weir_plan *plan;
	struct weir_local_key key;
	struct bpf_sock *socket;
	__u32 *index;

	if (!quoted)
		return 0;
	key = (struct weir_local_key){ quoted->back.peer, WEIR_ANY_CPU };
	index = bpf_map_lookup_elem(&weir_locals, &key);
	service = index ? lookup(&weir_services, *index) : NULL;
	plan = service ? plan_of(service, *index) : NULL;
	if (!plan)
		return 0;
	socket = find_socket(skb, &(struct weir_endpoint){}, &key.endpoint.addr, key.endpoint.port,
			     ipv6);
	if (socket) {
		bpf_sk_release(socket);
		return 0;
	}
	for (__u32 place = 0; place < WEIR_MAX_QUEUES && place < plan->count; place++)
		refuse_if_at(weir_queue_at(plan, place), key.endpoint.port);
	return 0;
}

/* An ICMP message that this host sends may say that a local queue's socket has gone. */
__global int handle_own_icmp(struct __sk_buff *skb, const struct frame *frame)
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

/* For an ICMP message that arrives, with its header at shape.udp. The kernel gets it too. */
__global int handle_icmp(struct xdp_md *ctx, const struct frame *frame)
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
