/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A DNS server that sees only the box's address allows every client what it allows the box. So the
 * box itself denies untrusted clients recursion, cached answers, transfers, updates and notifies.
 * It also keeps one client's DNS cookie from being valid for another.
 */
#pragma once

#include "net/siphash.h"
#include "proto/dns_records.h"
#include "proto/payload.h"
#include "service/divert.h"
#include "service/scratch.h"

#define DNS_TYPE_IXFR 251
#define DNS_TYPE_AXFR 252

static __always_inline bool dns_set_flags(struct xdp_md *ctx, struct frame *frame,
					  const struct weir_errand *scratch, __u16 flags)
{
	const struct weir_field field = { offsetof(struct dns_header, flags), sizeof(flags) };

	return flags == scratch->question.flags ||
	       replace_field(ctx, frame, field, scratch->question.flags, flags);
}

/*
 * A server's cookie is a hash of the client's cookie and address, and so proves that address. The
 * server sees only the box's, so this XORs a keyed hash of the real one into the client's cookie.
 * Doing the same to the reply restores it.
 */
__global int dns_mask_cookie(struct xdp_md *ctx, struct frame *frame,
			     const struct weir_errand *scratch, const struct weir_service *service)
{
	struct weir_field field;
	const __u32 *words;
	__u64 cookie;

	if (!frame || !scratch || !service)
		return false;
	field = (struct weir_field){ scratch->walk.cookie - payload_offset(frame),
				     DNS_CLIENT_COOKIE_LEN };
	words = addr_words(&scratch->request.client.peer.addr);
	return read_field(ctx, frame, field, &cookie) &&
	       replace_field(ctx, frame, field, cookie,
			     cookie ^ siphash(service, (__u64)words[0] << 32 | words[1],
					      (__u64)words[2] << 32 | words[3]));
}

/* Turns the message into a REFUSED with only its question. Returns false if it cannot. */
__global int dns_refuse(struct xdp_md *ctx, struct frame *frame, const struct weir_errand *scratch)
{
	struct dns_header *header =
		frame ? bytes_at(BYTES(ctx), payload_offset(frame), sizeof(*header)) : NULL;
	__u16 kept;

	if (!header || !scratch)
		return false;
	kept = scratch->question.flags & (DNS_OPCODE | DNS_WANTS_RECURSION);
	if (scratch->request.traits & WEIR_REQUEST_WANTED_RECURSION)
		kept |= DNS_WANTS_RECURSION;
	*header = (struct dns_header){ .id = header->id,
				       .flags = bpf_htons(DNS_RESPONSE | kept | DNS_REFUSED),
				       .questions = bpf_htons(!!scratch->question.digest) };
	COUNT(refusals);
	return cut_payload(ctx, frame, scratch->question.end);
}

/* Rewrites a query for the server, or returns false to refuse it. Needs find_payload_sum(). */
__global int dns_filter_query(struct xdp_md *ctx, struct frame *frame, struct weir_errand *scratch,
			      const struct weir_service *service)
{
	const struct dns_question *question;
	bool trusted;

	if (!frame || !scratch || !service)
		return false;
	question = &scratch->question;
	trusted = subnets_contain(&service->trusted, &frame->back.peer.addr);
	/* A query that the box cannot read might ask for anything. */
	if (!dns_walk_records(ctx, frame, question, &scratch->walk))
		return trusted;
	if (!trusted && (question->flags & DNS_OPCODE || question->type == DNS_TYPE_AXFR ||
			 question->type == DNS_TYPE_IXFR))
		return false;
	scratch->request.traits |= trusted ? 0 : WEIR_REQUEST_UNTRUSTED;
	/* Changing a signed query would break its signature. A false TSIG gets no answer, but a
	 * server may ignore a false SIG, so only a trusted client's counts. */
	if (scratch->walk.signature == DNS_TYPE_TSIG ||
	    (trusted && scratch->walk.signature == DNS_TYPE_SIG)) {
		scratch->request.traits |= WEIR_REQUEST_SIGNED;
		return true;
	}
	if (!trusted && question->flags & DNS_WANTS_RECURSION) {
		scratch->request.traits |= WEIR_REQUEST_WANTED_RECURSION;
		if (!dns_set_flags(ctx, frame, scratch, question->flags & ~DNS_WANTS_RECURSION))
			return false;
	}
	if (!scratch->walk.cookie)
		return true;
	scratch->request.traits |= WEIR_REQUEST_MASKED_COOKIE;
	return dns_mask_cookie(ctx, frame, scratch, service);
}

/* Rewrites a reply for its client, or returns false if it cannot. Needs find_payload_sum(). */
__global int dns_filter_reply(struct xdp_md *ctx, struct frame *frame, struct weir_errand *scratch,
			      const struct weir_service *service)
{
	__u16 flags;
	__u8 traits;

	if (!frame || !scratch || !service)
		return false;
	flags = scratch->question.flags;
	traits = scratch->request.traits;
	/* A server that offers the box recursion answers from its cache even with RD cleared. */
	if (traits & WEIR_REQUEST_UNTRUSTED &&
	    (flags & (DNS_HAS_RECURSION | DNS_AUTHORITATIVE)) == DNS_HAS_RECURSION &&
	    (scratch->question.rcode == DNS_NOERROR || scratch->question.rcode == DNS_NXDOMAIN ||
	     scratch->question.rcode == DNS_SERVFAIL))
		return dns_refuse(ctx, frame, scratch);
	if (traits & WEIR_REQUEST_SIGNED)
		return true;
	flags &= traits & WEIR_REQUEST_UNTRUSTED ? ~DNS_HAS_RECURSION : ~0;
	flags |= traits & WEIR_REQUEST_WANTED_RECURSION ? DNS_WANTS_RECURSION : 0;
	if (!dns_set_flags(ctx, frame, scratch, flags))
		return false;
	if (!(traits & WEIR_REQUEST_MASKED_COOKIE))
		return true;
	dns_walk_records(ctx, frame, &scratch->question, &scratch->walk);
	return !scratch->walk.cookie || dns_mask_cookie(ctx, frame, scratch, service);
}
