/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reading the header and the first question of a DNS message. */
#pragma once

#include "dns_types.h"
#include "proto/proto.h"

/* The header's flags, as a big-endian number. */
#define DNS_RESPONSE	    0x8000
#define DNS_OPCODE	    0x7800
#define DNS_AUTHORITATIVE   0x0400
#define DNS_WANTS_RECURSION 0x0100
#define DNS_HAS_RECURSION   0x0080
#define DNS_RCODE	    0x000f

#define DNS_NOERROR  0
#define DNS_SERVFAIL 2
#define DNS_NXDOMAIN 3
#define DNS_REFUSED  5

#define DNS_MAX_LABEL 63
/* As many as fit a name's 255 bytes, the empty last one included. */
#define DNS_MAX_LABELS	 128
#define DNS_QUESTION_END 4 /* the type and the class */

struct dns_header {
	__be16 id;
	__be16 flags;
	__be16 questions;
	__be16 records[3];
};

/* What is known of a message once its first question has been read. */
struct dns_question {
	__u32 digest; /* a hash of the question that ignores case; 0: none could be read */
	__u16 end;    /* the payload offset after the question, or after the header if none */
	__u16 type;
	__u16 flags;
	__u16 rcode;
	__u32 count; /* of questions */
};

static __always_inline bool dns_says_failed(__u32 rcode)
{
	return rcode == DNS_SERVFAIL || rcode == DNS_REFUSED;
}

/* The byte at offset, or -1. It is global so that the verifier tracks no ranges round a loop. */
__global int dns_byte(struct xdp_md *ctx, __u32 offset, __u32 end)
{
	const __u8 *byte = bytes_at(BYTES(ctx), offset, 1);
	__u8 copy;

	if (offset >= end)
		return -1;
	if (byte)
		return *byte;
	/* The byte is in a later buffer of a jumbo frame. */
	return bpf_xdp_load_bytes(ctx, offset, &copy, 1) ? -1 : copy;
}

#define DNS_CUT_SHORT (-1)
#define DNS_BAD_NAME  (-2)
#define DNS_POINTER   0xc0

/* Where the name at offset ends, DNS_CUT_SHORT or DNS_BAD_NAME. */
__global int dns_skip_name(struct xdp_md *ctx, __u32 offset, __u32 end, bool may_point)
{
#pragma clang loop unroll(disable)
	for (int i = 0; i < DNS_MAX_LABELS; i++) {
		int length = dns_byte(ctx, offset, end);

		if (length < 0)
			return DNS_CUT_SHORT;
		if (!length)
			return (int)offset + 1;
		if (length > DNS_MAX_LABEL)
			return may_point && length >= DNS_POINTER ? (int)offset + 2 : DNS_BAD_NAME;
		offset += 1 + length;
	}
	return DNS_BAD_NAME;
}

/* Mixes the eight bytes before offset into the digest, leaving out the first skipped of them. */
__global int dns_mix(struct xdp_md *ctx, __u32 digest, __u32 offset, __u32 skipped)
{
	const __u64 *word = bytes_at(BYTES(ctx), offset - sizeof(*word), sizeof(*word));
	const __u64 lower_case = 0x2020202020202020ULL;

	return word ? (int)((digest + ((*word | lower_case) >> skipped % 8 * 8)) *
				    0x9e3779b97f4a7c15ULL >>
			    32) :
		      0;
}

/*
 * Hashes a question, never to 0. The loop covers the longest valid name, of 255 bytes. A server
 * refuses a longer one without repeating it, so its digest is never compared.
 */
__global int dns_digest(struct xdp_md *ctx, __u32 start, __u32 end)
{
	__u32 length = end - start, offset = start + length % 8;
	__u32 digest = length % 8 ? dns_mix(ctx, length, offset, 8 - length % 8) : length;

#pragma clang loop unroll(disable)
	for (int i = 0; i < 256 / 8 && offset < end; i++) {
		offset += 8;
		digest = dns_mix(ctx, digest, offset, 0);
	}
	return (int)(digest | 1);
}

/* Fills in question. Returns 0, DNS_CUT_SHORT or DNS_BAD_NAME. */
__global int dns_read_question(struct xdp_md *ctx, const struct frame *frame,
			       struct dns_question *question)
{
	const struct dns_header *header;
	const __be16 *type;
	__u32 start;
	int end;

	if (!frame || !question)
		return DNS_CUT_SHORT;
	*question = (struct dns_question){ .end = sizeof(*header) };
	header = bytes_at(BYTES(ctx), payload_offset(frame), sizeof(*header));
	if (!header || frame->shape.payload_len < sizeof(*header))
		return DNS_CUT_SHORT;
	question->flags = bpf_ntohs(header->flags);
	question->rcode = question->flags & DNS_RCODE;
	question->count = bpf_ntohs(header->questions);
	/* A query with no question is valid: a client may ask for a cookie alone. */
	if (!question->count)
		return 0;
	start = payload_offset(frame) + sizeof(*header);
	end = dns_skip_name(ctx, start, frame->ip_end, false);
	if (end < 0)
		return end;
	type = bytes_at(BYTES(ctx), end, sizeof(*type));
	end += DNS_QUESTION_END;
	if (!type || (__u32)end > frame->ip_end)
		return DNS_CUT_SHORT;
	question->type = bpf_ntohs(*type);
	question->end = end - payload_offset(frame);
	question->digest = dns_digest(ctx, start, end);
	return 0;
}

/*
 * The type of the first question, or -1 for a response or a query that is cut short. A query that
 * is malformed in any other way goes to the server, which knows how to answer it.
 */
static __always_inline int dns_type(struct xdp_md *ctx, const struct frame *frame,
				    struct dns_question *question)
{
	if (dns_read_question(ctx, frame, question) == DNS_CUT_SHORT ||
	    question->flags & DNS_RESPONSE)
		return -1;
	return question->digest ? (int)dns_type_index(question->type) : WEIR_OTHER_TYPE;
}
