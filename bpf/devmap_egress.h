/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * weir_finish, the devmaps' egress program, which runs once for each copy of a redirected frame. It
 * does what the XDP program left in the frame's handoff (net/forward.h): it addresses the copy,
 * cuts it to a notice, and adds or removes a VLAN tag.
 */
#pragma once

#include "allreduce/fanout.h"
#include "service/clones.h"
#include "trace.h"

#define FINISH_DROP(ctx, reason)                 \
	(trace_finish_drop(ctx, REASON(reason)), \
	 count_at(offsetof(struct weir_counters, withheld)), DROP(reason))

/* How far one CPU has got with the copies of one broadcast on one interface. */
struct weir_cursor {
	__u32 stamp;
	__u32 next;
};

MAP(weir_cursors, PERCPU_HASH, __u32, struct weir_cursor, WEIR_MAX_PORTS);

/* Sets where this copy of the frame goes, in frame->back. Returns false if nowhere. */
static __always_inline bool find_destination(struct xdp_md *ctx, const struct weir_handoff *handoff,
					     struct frame *frame)
{
	const struct weir_path *path;
	struct weir_cursor *cursor;

	frame->back = handoff->path;
	if (handoff->job == NO_JOB && !handoff->clone.wanted)
		return true;
	count_at(offsetof(struct weir_counters, copies_made));
	cursor = lookup(&weir_cursors, ctx->egress_ifindex);
	if (!cursor)
		return false;
	if (cursor->stamp != handoff->stamp)
		*cursor = (struct weir_cursor){ .stamp = handoff->stamp };
	if (handoff->job == NO_JOB)
		return !cursor->next++ ||
		       become_clone(ctx, frame, handoff->clone.queue, handoff->clone.ticket);
	path = next_recipient(handoff->job, ctx->egress_ifindex, &cursor->next);
	if (!path)
		return false;
	frame->back = *path;
	if (!gets_notice(&handoff->notice, cursor->next - 1))
		return true;
	return !bpf_xdp_adjust_tail(ctx, (int)sizeof(struct weir_hdr) - frame->shape.payload_len) &&
	       become_notice(BYTES(ctx), &frame->shape, &handoff->notice);
}

/*
 * The kernel runs the program of the first redirect to an interface on that whole batch of frames.
 * So every devmap entry names this one, and it lets unmarked frames through.
 */
SEC("xdp.frags/devmap")
int weir_finish(struct xdp_md *ctx)
{
	const struct mark *mark = find_mark(BYTES(ctx));
	const struct weir_handoff *handoff;
	struct frame frame = {};
	int growth;

	if (!mark)
		return XDP_PASS;
	handoff = find_handoff(mark);
	if (!handoff)
		return FINISH_DROP(ctx, handoff_lost);
	frame.shape = handoff->shape;
	if (!find_destination(ctx, handoff, &frame))
		return FINISH_DROP(ctx, no_egress);

	growth = tag_growth(&frame.shape, &frame.back);
	if (growth && bpf_xdp_adjust_head(ctx, -growth))
		return FINISH_DROP(ctx, internal);
	frame.shape.ip += growth;
	frame.shape.udp += growth;
	return frame_write(BYTES(ctx), &frame.shape, &frame.back) ? XDP_PASS :
								    FINISH_DROP(ctx, internal);
}
