/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Aggregation's entry point for XDP: see entry.h. A packet is changed and sent in its own frame. */
#pragma once

#include <linux/bpf.h>

typedef struct xdp_md packet_t;
#define ENTRY_PAYLOAD WEIR_XDP_PAYLOAD

#include "allreduce/aggregate.h"
#include "allreduce/fanout.h"
#include "allreduce/merge.h"

static __always_inline void *packet_at(packet_t *ctx, const struct frame *frame, __u32 offset,
				       __u32 length)
{
	return bytes_at(BYTES(ctx), payload_offset(frame) + offset, length);
}

static __always_inline const void *packet_end(packet_t *ctx)
{
	return BYTES(ctx).end;
}

static __always_inline bool is_readable(packet_t *ctx, const struct frame *frame)
{
	struct bytes bytes = BYTES(ctx);

	return (__u64)(bytes.end - bytes.start - frame->ip_end) < WEIR_LINE;
}

/* XDP is not told whether the device has verified a checksum. */
static __always_inline bool is_verified(packet_t *ctx)
{
	(void)ctx;
	return false;
}

/* libxdp's dispatcher refuses a program that resizes frames, and a frame may have no room. */
static __always_inline bool grow_packet(packet_t *ctx, struct frame *frame, __u32 length)
{
	(void)ctx;
	(void)frame;
	(void)length;
	return false;
}

static __always_inline bool take_for_run(packet_t *ctx, const struct weir_job *job)
{
	(void)ctx;
	return !weir_is_jumbo(job->payload);
}

static __always_inline bool is_of_jumbo_run(packet_t *ctx)
{
	(void)ctx;
	return false;
}

/* Returns an enum weir_passing. */
__global int passing_on(__u32 ifindex)
{
	const struct weir_port *port = port_at(ifindex);

	return port ? (int)port->passes : WEIR_PASS_NONE;
}

static __always_inline bool has_program_behind(const struct frame *frame)
{
	return passing_on(frame->back.ifindex) != WEIR_PASS_NONE;
}

/* Returns the verdict. The first test spares a box that sends by XDP the lookups of the second. */
static __always_inline int aggregate_or_pass(struct xdp_md *ctx, struct frame *frame)
{
	if (relaying(WEIR_RELAY_ALL) && passing_on(frame->back.ifindex) == WEIR_PASS_ALL)
		return XDP_PASS;
	return aggregate(ctx, frame);
}

static __always_inline void seal(packet_t *ctx, struct frame *frame)
{
	update_check(ctx, frame);
	frame->shape.payload_sum = sum_lines(ctx, frame);
	frame->shape.checksummed = true;
}

static __always_inline int send_along(packet_t *ctx, struct frame *frame,
				      const struct weir_path *path)
{
	note_answer(ctx, frame, path->ifindex);
	seal(ctx, frame);
	return forward(ctx, frame, path);
}

static __always_inline int send_to_members(packet_t *ctx, struct frame *frame,
					   const struct weir_hdr *hdr, const struct weir_job *job,
					   __u64 receivers)
{
	seal(ctx, frame);
	/* An opening has no burst to be merged with, and the ranks are waiting for it. */
	if (hdr->slot != WEIR_OPENING_SLOT && receivers == ~0ULL &&
	    pass_to_merge(ctx, frame, hdr->job))
		return XDP_PASS;
	return fan_out(ctx, frame, hdr->job, receivers, job->local_seats);
}
