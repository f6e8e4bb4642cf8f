/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reading and changing the header of the weir protocol, which rpc_wire.h defines. */
#pragma once

#include "proto/payload.h"
#include "rpc_wire.h"

static __always_inline struct weir_rpc_hdr *rpc_header(struct xdp_md *ctx,
						       const struct frame *frame)
{
	struct weir_rpc_hdr *hdr = bytes_at(BYTES(ctx), payload_offset(frame), sizeof(*hdr));

	if (!hdr || frame->shape.payload_len < sizeof(*hdr) || hdr->magic != WEIR_RPC_MAGIC)
		return NULL;
	return hdr;
}

/* The low bits of the magic are the header's version. */
__global int rpc_has_other_version(struct xdp_md *ctx, const struct frame *frame)
{
	const __u8 *magic = frame ? bytes_at(BYTES(ctx), payload_offset(frame), 1) : NULL;

	return magic && frame->shape.payload_len && *magic != WEIR_RPC_MAGIC &&
	       *magic >> 4 == WEIR_RPC_MAGIC >> 4;
}

/* Sets a field of up to four bytes, whatever it held. */
__global int set_field(struct xdp_md *ctx, struct frame *frame, __u32 offset, __u32 length,
		       __u32 value)
{
	const struct weir_field field = { offset, length };
	__u64 old;

	return frame && read_field(ctx, frame, field, &old) &&
	       replace_field(ctx, frame, field, old, value);
}

/* Sets length bytes of the header, from the member first on. Needs find_payload_sum() first. */
#define RPC_SET(ctx, frame, first, length, value) \
	set_field(ctx, frame, offsetof(struct weir_rpc_hdr, first), length, value)
