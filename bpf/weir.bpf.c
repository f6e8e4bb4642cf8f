// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The XDP entry point: where each packet goes. */
#include "allreduce/aggregate.h"
#include "devmap_egress.h"
#include "resume.h"
#include "service/fragments.h"
#include "service/icmp.h"
#include "service/schedule.h"
#include "tc_egress.h"
#include "tc_ingress.h"
#include "trace.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* queue is NULL unless the frame is a reply from one. */
static __always_inline int handle(struct xdp_md *ctx, struct frame *frame, const __u32 *queue,
				  const struct weir_listener *listener)
{
	int verdict;

	frame->of_service = queue || listener->kind == WEIR_LISTENER_SERVICE;
	if (frame->fragment && queue)
		return comes_from_queue(frame, *queue) ? take_first_fragment(ctx, frame) :
							 DROP(wrong_interface);
	if (frame->fragment && !(frame->of_service && cut_to_fragment(frame)))
		return DROP(fragment);
	if (!frame_is_whole(ctx, frame))
		return DROP(truncated);

	if (queue)
		return return_reply(ctx, frame, *queue);
	if (!frame->of_service)
		return aggregate(ctx, frame);
	if (frame->inward)
		return XDP_PASS;
	frame->service = listener->service;
	verdict = schedule_request(ctx, frame, listener->service);
	return frame->held_back ? hold_back(ctx, frame) : verdict;
}

/* What has no UDP header may still concern a service. */
static __always_inline int handle_other(struct xdp_md *ctx, const struct frame *frame)
{
	if (frame->kind == FRAME_LATER_FRAGMENT)
		return take_later_fragment(ctx, frame);
	return frame->kind == FRAME_ICMP ? heed_icmp(ctx, frame) : pass();
}

/* Not "xdp.frags": programs.c sets that flag, since generic mode must do without it. */
SEC("xdp")
int weir_xdp(struct xdp_md *ctx)
{
	struct weir_listener *listener;
	struct frame frame = {};
	__u32 *queue;
	int verdict;

	frame.back.ifindex = ctx->ingress_ifindex;
	if (!frame_parse(BYTES(ctx), &frame))
		return handle_other(ctx, &frame);

	queue = replying_queue(&frame);
	listener = find_listener(&frame.back.local);
	if (!queue && (!listener || listener->kind == WEIR_LISTENER_PASSIVE))
		return pass();
	/* During an upgrade the dispatcher runs two of these, and the first has dealt with it. */
	if (find_mark(BYTES(ctx)))
		return XDP_PASS;

	if (!is_traced() || !trace_arrival(ctx, &frame))
		return handle(ctx, &frame, queue, listener);
	verdict = handle(ctx, &frame, queue, listener);
	trace_outcome(ctx, &frame);
	return verdict;
}
