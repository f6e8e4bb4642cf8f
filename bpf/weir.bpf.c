// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Weir's BPF programs. They are one object, so that they share their maps; every header here is
 * part of this one translation unit.
 *
 * weir_xdp, below, sees each packet that arrives on an attached interface. It parses the headers
 * (net/frame.h) and looks up the destination. An aggregation packet goes to allreduce/aggregate.h,
 * a request to service/schedule.h and a server's reply to service/replies.h. Anything else passes
 * to the kernel untouched. The other programs are in these files:
 *
 *   devmap_egress.h  weir_finish addresses the copies of a frame, which XDP cannot do itself
 *   tc_ingress.h     weir_relay sends frames where XDP cannot, and fans out merged results
 *   tc_egress.h      weir_watch sees the replies of servers on this host
 *   resume.h         weir_resume and weir_transmit, which the controller runs for the slow path
 *   service/         weir_receive (divert.h) and weir_select (steer.h) pick a request's socket
 *
 * trace.h and explain.h report to 'weir trace'. offload.bpf.c is a separate object, for NICs.
 */
#include "allreduce/xdp_entry.h"
#include "devmap_egress.h"
#include "resume.h"
#include "service/fragments.h"
#include "service/icmp.h"
#include "service/schedule.h"
#include "tc_egress.h"
#include "tc_ingress.h"
#include "trace.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Handles a packet that is Weir's. queue is NULL unless it is a reply from that queue. */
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
		return aggregate_or_pass(ctx, frame);
	if (frame->inward)
		return XDP_PASS;
	frame->service = listener->service;
	verdict = schedule_request(ctx, frame, listener->service);
	return frame->held_back ? hold_back(ctx, frame) : verdict;
}

/* A later fragment or an ICMP error has no UDP header, but may still concern a service. */
static __always_inline int handle_other(struct xdp_md *ctx, const struct frame *frame)
{
	if (note_if_hidden(ctx, LEAST_HEADERS))
		return pass();
	if (frame->kind == FRAME_LATER_FRAGMENT)
		return take_later_fragment(ctx, frame);
	return frame->kind == FRAME_ICMP ? handle_icmp(ctx, frame) : pass();
}

/* The loader sets the flag that "xdp.frags" would, since generic mode must do without it. */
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
	if (is_jumbo(ctx, &frame) && note_if_hidden(ctx, LEAST_FIRST_BUFFER))
		return pass();

	if (!is_traced() || !trace_arrival(ctx, &frame))
		return handle(ctx, &frame, queue, listener);
	verdict = handle(ctx, &frame, queue, listener);
	trace_outcome(ctx, &frame);
	return verdict;
}
