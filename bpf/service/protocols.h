/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What each protocol's bytes mean to the scheduler: a request's type, what a reply must repeat of
 * it, and what a failure looks like. Where the id is, the service's id_at and reply_id_at say.
 */
#pragma once

#include "proto/dns.h"
#include "proto/memcached.h"
#include "proto/rpc.h"
#include "service/measure.h"

/* Whether --writes names this value of a raw service's type field. */
__global int is_raw_write(const struct weir_service *service, __u64 value)
{
	if (!service)
		return false;
	if (service->type_at.length == 1 || value < WEIR_FIRST_WIDE_TYPE)
		return service->writes[value % WEIR_MAX_TYPES];
	for (__u32 i = 0; i < WEIR_MAX_WIDE_TYPES && service->wide_writes[i]; i++)
		if (service->wide_writes[i] == value)
			return true;
	return false;
}

/* The request's type with its TYPE_ flags, or -1 if it has none. */
__global int request_type(struct xdp_md *ctx, const struct frame *frame,
			  struct weir_errand *scratch)
{
	const struct weir_service *service =
		scratch ? lookup(&weir_services, scratch->service) : NULL;
	const struct weir_rpc_hdr *hdr;
	const struct weir_plan *plan;
	__u64 value;
	__u32 type;

	if (!frame || !service)
		return -1;
	switch (service->protocol) {
	case WEIR_PROTOCOL_MEMCACHED:
		return memcached_type(ctx, frame);
	case WEIR_PROTOCOL_DNS:
		return dns_type(ctx, frame, &scratch->question);
	case WEIR_PROTOCOL_WEIR:
		hdr = rpc_header(ctx, frame);
		return hdr && !hdr->flags ? hdr->type : -1;
	default:
		plan = plan_of(service, scratch->service);
		if (!plan || !read_field(ctx, frame, service->type_at, &value))
			return -1;
		type = weir_raw_type(plan, value, service->type_at.length);
		if (type == WEIR_OTHER_TYPE && service->type_at.length > 1)
			note_unindexed_type(scratch->service, value);
		return (int)type |
		       (service->keeps_order && is_raw_write(service, value) ? TYPE_WRITES : 0);
	}
}

/* Whoever guesses a DNS query's id and port can poison its client's cache. */
static __always_inline bool needs_unguessable_tickets(const struct weir_service *service)
{
	return service->protocol == WEIR_PROTOCOL_DNS;
}

/*
 * A digest of what a request and its reply have in common beside the ticket: a DNS question, and
 * the client's address where the server sees that.
 */
static __always_inline __u32 reply_check(const struct weir_errand *scratch,
					 const struct weir_service *service,
					 const struct weir_addr *client)
{
	__u32 check = service->protocol == WEIR_PROTOCOL_DNS ? scratch->question.digest : ANY_CHECK;

	if (service->protocol == WEIR_PROTOCOL_DNS && check == ANY_CHECK)
		return ANY_CHECK;
	return service->client_address == WEIR_CLIENT_SOURCE ? check ^ endpoint_hash(client, 0) :
							       check;
}

/* Sets scratch->failed and scratch->check from a remote queue's reply. */
__global int read_reply(struct xdp_md *ctx, const struct frame *frame, struct weir_errand *scratch,
			const struct weir_service *service)
{
	if (!frame || !scratch || !service)
		return 0;
	scratch->failed =
		service->protocol == WEIR_PROTOCOL_MEMCACHED && memcached_failed(ctx, frame);
	if (service->protocol == WEIR_PROTOCOL_DNS) {
		dns_read_question(ctx, frame, &scratch->question);
		scratch->failed = dns_says_failed(scratch->question.rcode);
	}
	scratch->check = reply_check(scratch, service, &frame->back.local.addr);
	return 0;
}

/* Whether a local queue's reply is a failure. It is seen in TC, where the bytes must be copied. */
static __always_inline bool local_reply_failed(struct __sk_buff *skb, const struct frame *frame,
					       const struct weir_service *service)
{
	const struct weir_field dns_code = { 3, 1 };
	__u64 status[MEMCACHED_STATUS_LEN / sizeof(__u64)];
	__u64 value;

	if (service->protocol == WEIR_PROTOCOL_DNS)
		return read_skb_field(skb, frame, dns_code, &value) &&
		       dns_says_failed(value & DNS_RCODE);
	return service->protocol == WEIR_PROTOCOL_MEMCACHED &&
	       !bpf_skb_load_bytes(skb, payload_offset(frame), status, sizeof(status)) &&
	       memcached_says_failed((const __u8 *)status);
}
