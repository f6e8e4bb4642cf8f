/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A DNS server that sees only the box's address grants every client what it grants the box. So the
 * box itself keeps recursion, the cache, transfers, updates and notifies from clients that are not
 * trusted, and makes each client's cookie its own.
 */
#pragma once

#include "net/siphash.h"
#include "proto/dns_records.h"
#include "proto/payload.h"
#include "service/kernel_path.h"
#include "service/request_state.h"

#define DNS_TYPE_IXFR 251
#define DNS_TYPE_AXFR 252

static __always_inline bool dns_set_flags(struct xdp_md *ctx, struct frame *frame,
					  const struct weir_errand *errand, __u16 flags)
{
	const struct weir_field field = { offsetof(struct dns_header, flags), sizeof(flags) };

	return flags == errand->question.flags ||
	       replace_field(ctx, frame, field, errand->question.flags, flags);
}

/*
 * A server's cookie is a hash of the client's cookie and address, and proves that address. Mixing
 * the real address into the client's cookie keeps that so. Doing it again to the reply undoes it.
 */
__global int dns_mask_cookie(struct xdp_md *ctx, struct frame *frame,
			     const struct weir_errand *errand, const struct weir_service *service)
{
	struct weir_field field;
	const __u32 *words;
	__u64 cookie;

	if (!frame || !errand || !service)
		return false;
	field = (struct weir_field){ errand->walk.cookie - payload_offset(frame),
				     DNS_CLIENT_COOKIE_LEN };
	words = addr_words(&errand->request.client.peer.addr);
	return read_field(ctx, frame, field, &cookie) &&
	       replace_field(ctx, frame, field, cookie,
			     cookie ^ siphash(service, (__u64)words[0] << 32 | words[1],
					      (__u64)words[2] << 32 | words[3]));
}

/* Makes the message a refusal of its question, and nothing else. Returns false if it cannot. */
__global int dns_refuse(struct xdp_md *ctx, struct frame *frame, const struct weir_errand *errand)
{
	struct dns_header *header =
		frame ? bytes_at(BYTES(ctx), payload_offset(frame), sizeof(*header)) : NULL;
	__u16 kept;

	if (!header || !errand)
		return false;
	kept = errand->question.flags & (DNS_OPCODE | DNS_WANTS_RECURSION);
	if (errand->request.traits & WEIR_REQUEST_WANTED_RECURSION)
		kept |= DNS_WANTS_RECURSION;
	*header = (struct dns_header){ .id = header->id,
				       .flags = bpf_htons(DNS_RESPONSE | kept | DNS_REFUSED),
				       .questions = bpf_htons(!!errand->question.digest) };
	COUNT(refusals);
	return cut_payload(ctx, frame, errand->question.end);
}

/* Readies a query for a server. Returns false if it is to be refused. Needs find_payload_sum()
 * first. */
__global int dns_admit_query(struct xdp_md *ctx, struct frame *frame, struct weir_errand *errand,
			     const struct weir_service *service)
{
	const struct dns_question *question;
	bool trusted;

	if (!frame || !errand || !service)
		return false;
	question = &errand->question;
	trusted = subnets_contain(&service->trusted, &frame->back.peer.addr);
	/* What the box cannot read, it cannot vouch for. */
	if (!dns_walk_records(ctx, frame, question, &errand->walk))
		return trusted;
	if (!trusted && (question->flags & DNS_OPCODE || question->type == DNS_TYPE_AXFR ||
			 question->type == DNS_TYPE_IXFR))
		return false;
	errand->request.traits |= trusted ? 0 : WEIR_REQUEST_UNTRUSTED;
	/* A server answers nothing under a TSIG that is wrong, but may just ignore such a SIG. */
	if (errand->walk.signature == DNS_TYPE_TSIG ||
	    (trusted && errand->walk.signature == DNS_TYPE_SIG)) {
		errand->request.traits |= WEIR_REQUEST_SIGNED;
		return true;
	}
	if (!trusted && question->flags & DNS_WANTS_RECURSION) {
		errand->request.traits |= WEIR_REQUEST_WANTED_RECURSION;
		if (!dns_set_flags(ctx, frame, errand, question->flags & ~DNS_WANTS_RECURSION))
			return false;
	}
	if (!errand->walk.cookie)
		return true;
	errand->request.traits |= WEIR_REQUEST_MASKED_COOKIE;
	return dns_mask_cookie(ctx, frame, errand, service);
}

/* Readies a reply for its client. Returns false if it cannot. Needs find_payload_sum() first. */
__global int dns_admit_reply(struct xdp_md *ctx, struct frame *frame, struct weir_errand *errand,
			     const struct weir_service *service)
{
	__u16 flags;
	__u8 traits;

	if (!frame || !errand || !service)
		return false;
	flags = errand->question.flags;
	traits = errand->request.traits;
	/* A server that recurses for the box also answers it from the cache, unasked. */
	if (traits & WEIR_REQUEST_UNTRUSTED &&
	    (flags & (DNS_HAS_RECURSION | DNS_AUTHORITATIVE)) == DNS_HAS_RECURSION &&
	    (errand->question.rcode == DNS_NOERROR || errand->question.rcode == DNS_NXDOMAIN ||
	     errand->question.rcode == DNS_SERVFAIL))
		return dns_refuse(ctx, frame, errand);
	if (traits & WEIR_REQUEST_SIGNED)
		return true;
	flags &= traits & WEIR_REQUEST_UNTRUSTED ? ~DNS_HAS_RECURSION : ~0;
	flags |= traits & WEIR_REQUEST_WANTED_RECURSION ? DNS_WANTS_RECURSION : 0;
	if (!dns_set_flags(ctx, frame, errand, flags))
		return false;
	if (!(traits & WEIR_REQUEST_MASKED_COOKIE))
		return true;
	dns_walk_records(ctx, frame, &errand->question, &errand->walk);
	return !errand->walk.cookie || dns_mask_cookie(ctx, frame, errand, service);
}
