/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Aggregation's entry point for TC: see entry.h. Most of a batch is in pages that a program cannot
 * address, so each of its packets is copied out into a segment. Sending only records there where
 * the segment is to go. tc_send.h sends them once the whole batch has been handled.
 */
#pragma once

#include "layout.h"

struct segment {
	weir_word words[(sizeof(struct weir_hdr) + WEIR_MAX_PAYLOAD) / sizeof(weir_word)];
	struct weir_path path;
	__u16 length;
	__u8 verified, in_memory;
	__u8 sender;	 /* the seat that the packet came with */
	__u8 to_members; /* of the job in its header, and not along path */
	__u64 receivers;
};

typedef struct segment packet_t;

#include "allreduce/aggregate.h"

static __always_inline void *packet_at(packet_t *ctx, const struct frame *frame, __u32 offset,
				       __u32 length)
{
	__u64 at = offset;

	/* The verifier must see the bound on the very register that is added. */
	barrier_var(at);
	if (!ctx || at > sizeof(ctx->words) - length || at + length > frame->shape.payload_len)
		return NULL;
	return (void *)ctx->words + at;
}

static __always_inline const void *packet_end(packet_t *ctx)
{
	return (void *)ctx->words + ctx->length;
}

static __always_inline bool is_readable(packet_t *ctx, const struct frame *frame)
{
	return ctx->length == frame->shape.payload_len;
}

static __always_inline bool is_verified(packet_t *ctx)
{
	return ctx->verified;
}

static __always_inline bool grow_packet(packet_t *ctx, struct frame *frame, __u32 length)
{
	if (!ctx || length > sizeof(ctx->words))
		return false;
	frame->shape.payload_len = ctx->length = length;
	return true;
}

static __always_inline void seal(packet_t *ctx, const struct frame *frame)
{
	struct weir_hdr *hdr = (struct weir_hdr *)ctx->words;

	if (hdr->prefix.kind == WEIR_KIND_RESULT)
		hdr->by_tc = true;
	else if (hdr->prefix.kind == WEIR_KIND_ECHO && ctx->in_memory)
		hdr->flags |= WEIR_FLAG_IN_MEMORY;
	update_check(ctx, frame);
}

static __always_inline int send_along(packet_t *ctx, struct frame *frame,
				      const struct weir_path *path)
{
	seal(ctx, frame);
	ctx->to_members = false;
	ctx->receivers = ~0ULL;
	ctx->path = *path;
	return XDP_TX;
}

static __always_inline int send_to_members(packet_t *ctx, struct frame *frame,
					   const struct weir_hdr *hdr, const struct weir_job *job,
					   __u64 receivers)
{
	(void)job;
	seal(ctx, frame);
	ctx->to_members = true;
	ctx->receivers = ctx->length > sizeof(*hdr) ? receivers : ~0ULL;
	return XDP_TX;
}
