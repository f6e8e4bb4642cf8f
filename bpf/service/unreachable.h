/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Taking a queue out of use when ICMP says that a request did not reach it. */
#pragma once

#include "proto/payload.h"
#include "service/requests.h"
#include "service/steer.h"

#define ICMP_CLOSED_PORT   3
#define ICMPV6_CLOSED_PORT 4

/* A PROXY header's, with two addresses and two ports. */
#define PROXY_HEADER_LEN(ipv6) ((ipv6) ? 52 : 28)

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
	ticket = (quoted->back.local.port - WEIR_FIRST_TICKET_PORT) % TICKET_PORTS
			 << id_bits(service) |
		 field_value(service->id_at, bytes);
	if (id_bits(service) == SHORT_ID_BITS && ticket >= FIRST_ONE_WAY_TICKET)
		return true;
	page = page_for(index, lookup(&weir_loads, index), ticket);
	if (!page)
		return false;
	entry = entry_for(page, ticket);
	return entry->state != WEIR_REQUEST_FREE && entry->ticket == ticket && !entry->answered;
}

/* code is that of a "destination unreachable" which quotes a request to the queue. */
__global int note_unreachable(__u32 queue, __u32 code, bool ipv6)
{
	struct weir_load *load = lookup(&weir_loads, queue);
	struct weir_outlook *outlook = outlook_of(queue);
	__u64 now = bpf_ktime_get_ns();

	if (!load || !outlook)
		return 0;
	bpf_spin_lock(&load->lock);
	/* Any other error comes from the way there, and the server may still hold earlier requests.
	 */
	if (code == (ipv6 ? ICMPV6_CLOSED_PORT : ICMP_CLOSED_PORT))
		weir_note_refusal(outlook, &load->ledger, now);
	else
		weir_note_trouble(outlook, WEIR_TROUBLE_SILENT, now);
	bpf_spin_unlock(&load->lock);
	return 0;
}

static __always_inline bool has_socket(struct __sk_buff *skb, const struct frame *quoted, bool ipv6)
{
	const struct weir_endpoint *server = &quoted->back.peer;
	struct bpf_sock_tuple tuple = {};
	struct bpf_sock *socket;

	if (ipv6) {
		__builtin_memcpy(tuple.ipv6.daddr, &server->addr, sizeof(tuple.ipv6.daddr));
		tuple.ipv6.dport = bpf_htons(server->port);
		socket = bpf_sk_lookup_udp(skb, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0);
	} else {
		tuple.ipv4.daddr = addr_words(&server->addr)[3];
		tuple.ipv4.dport = bpf_htons(server->port);
		socket = bpf_sk_lookup_udp(skb, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0);
	}
	if (!socket)
		return false;
	bpf_sk_release(socket);
	return true;
}

__global int refuse_if_at(__u32 index, __u32 port)
{
	const struct weir_queue *queue = lookup(&weir_queues, index);

	if (queue && queue->path.peer.port == port)
		note_unreachable(index, ICMP_CLOSED_PORT, false);
	return 0;
}

/*
 * Takes the packet that this host's own kernel quotes in a "destination unreachable". Its firewall
 * sends those too, to clients that it rejects, so this looks for the server's socket itself.
 */
__global int note_own_unreachable(struct __sk_buff *skb, const struct frame *quoted, bool ipv6)
{
	const struct weir_service *service;
	const struct weir_plan *plan;
	struct weir_local_key key;
	__u32 *index;

	if (!quoted)
		return 0;
	key = (struct weir_local_key){ quoted->back.peer, WEIR_ANY_CPU };
	index = bpf_map_lookup_elem(&weir_locals, &key);
	service = index ? lookup(&weir_services, *index) : NULL;
	plan = service ? plan_of(service, *index) : NULL;
	if (!plan || has_socket(skb, quoted, ipv6))
		return 0;
	for (__u32 place = 0; place < WEIR_MAX_QUEUES && place < plan->count; place++)
		refuse_if_at(weir_queue_at(plan, place), key.endpoint.port);
	return 0;
}
