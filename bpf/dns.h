/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finding the type of a DNS query. */
#ifndef WEIR_BPF_DNS_H
#define WEIR_BPF_DNS_H

#include "dns_types.h"
#include "frame.h"

#define DNS_RESPONSE  0x80
#define DNS_MAX_LABEL 63
/* As many as fit a name's 255 bytes, the empty last one included. */
#define DNS_MAX_LABELS	 128
#define DNS_QUESTION_END 4 /* the type and the class */

struct dns_header {
	__be16 id;
	__u8 flags[2];
	__be16 questions;
	__be16 records[3];
};

/* The byte at offset, or -1. Being global, it leaves the verifier no ranges to carry round a loop.
 */
__global int dns_byte(struct xdp_md *ctx, __u32 offset, __u32 end)
{
	const __u8 *byte = bytes_at(BYTES(ctx), offset, 1);

	return byte && offset < end ? *byte : -1;
}

__global int dns_type_at(struct xdp_md *ctx, __u32 offset, __u32 end)
{
	const __u8 *type = bytes_at(BYTES(ctx), offset, 2);

	if (!type || offset + DNS_QUESTION_END > end)
		return -1;
	return (int)dns_type_index(type[0] << 8 | type[1]);
}

/*
 * The type of the first question, or -1 for a response or a query that is cut short. What else is
 * amiss is for the server to answer.
 */
__global int dns_type(struct xdp_md *ctx, const struct frame *frame)
{
	const struct dns_header *header;
	__u32 offset, end;

	if (!frame || frame->shape.payload_len < sizeof(*header))
		return -1;
	offset = payload_offset(frame);
	end = frame->ip_end;
	header = bytes_at(BYTES(ctx), offset, sizeof(*header));
	if (!header || header->flags[0] & DNS_RESPONSE)
		return -1;
	/* A client may ask for a cookie alone. */
	if (!header->questions)
		return WEIR_OTHER_TYPE;
	offset += sizeof(*header);
#pragma clang loop unroll(disable)
	for (int i = 0; i < DNS_MAX_LABELS; i++) {
		int length = dns_byte(ctx, offset, end);

		if (length < 0)
			return -1;
		if (!length)
			return dns_type_at(ctx, offset + 1, end);
		if (length > DNS_MAX_LABEL)
			break;
		offset += 1 + length;
	}
	return WEIR_OTHER_TYPE;
}

#endif
