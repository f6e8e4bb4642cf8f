/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The two programs that are never attached. The controller runs them with BPF_PROG_TEST_RUN.
 * weir_resume schedules what the slow path has brought, with the fast path's own code; its packet
 * is a struct weir_resume and a UDP payload. weir_transmit sends the frames that result.
 */
#pragma once

#include "service/schedule.h"
#include "trace.h"

/* Makes up the frame that XDP would have parsed. It has no checksum: the controller makes one. */
static __always_inline void describe_resumed(struct xdp_md *ctx, const struct weir_resume *resume,
					     struct frame *frame)
{
	frame->back = resume->path;
	frame->ip_end = bpf_xdp_get_buff_len(ctx);
	frame->shape.udp = sizeof(*resume) - sizeof(struct udphdr);
	frame->shape.payload_len = frame->ip_end - sizeof(*resume);
	frame->shape.ipv6 = !is_ipv4(&frame->back.peer.addr);
	frame->shape.ip = frame->shape.udp - ip_header_length(&frame->shape);
	frame->resumed = frame->of_service = true;
	frame->behind_write = resume->behind_write;
}

/* Finds the request's service and the way back to its client, and gives the firewall lease. */
__global int find_arrival(struct xdp_md *ctx, struct frame *frame)
{
	struct weir_resume *resume = bytes_at(BYTES(ctx), 0, sizeof(*resume));
	const struct weir_listener *listener;
	const struct weir_service *service;
	const struct weir_path *arrival;
	struct weir_endpoint local;
	struct weir_flow flow;
	bool held_back; /* hold_back() copied it, with its path, before it met the firewall */

	if (!resume || !frame)
		return false;
	local = frame->back.local;
	listener = find_listener(&local);
	if (!listener || listener->kind != WEIR_LISTENER_SERVICE)
		return false;
	flow = (struct weir_flow){ frame->back.peer, listener->service };
	service = lookup(&weir_services, flow.service);
	held_back = frame->back.ifindex;
	arrival = bpf_map_lookup_elem(&weir_arrivals, &flow);
	resume->service = frame->service = flow.service;
	if (!service || (!held_back && !arrival))
		return false;
	if (!held_back && arrival)
		resume->path = frame->back = *arrival;
	frame->held_back = held_back && !resume->admitted;
	resume->proxied = service->client_address == WEIR_CLIENT_PROXY;
	if (resume->again)
		return true;
	COUNT(resumed);
	if (!held_back)
		give_lease(&flow, &frame->back, resume->empty_at_ns);
	return true;
}

static __always_inline void count_drops(__u64 reason, __u32 count)
{
	struct weir_counters *counters = lookup(&weir_counters, 0);

	/* The verifier must see the bound on the very register that is added. */
	barrier_var(reason);
	if (counters && reason < sizeof(counters->drops) / sizeof(__u64))
		((__u64 *)&counters->drops)[reason] += count;
}

/* Runs the tasks that have no payload. */
__global int run_task(struct xdp_md *ctx, const struct frame *frame)
{
	struct weir_resume *resume = bytes_at(BYTES(ctx), 0, sizeof(*resume));

	if (!resume || !frame)
		return XDP_ABORTED;
	switch (resume->task) {
	case WEIR_RESUME_FINISH:
		finish_diverted(resume->service, &frame->back.peer, resume->empty_at_ns);
		return XDP_DROP;
	case WEIR_RESUME_MEASURE:
		return report_path(ctx, &frame->back);
	case WEIR_RESUME_COUNT:
		count_drops(resume->reason, resume->count);
		return XDP_DROP;
	case WEIR_RESUME_LOOK:
		look_for_firewall(bpf_ktime_get_ns());
		return XDP_DROP;
	case WEIR_RESUME_LOCATE:
		locate_namespace();
		return XDP_DROP;
	default:
		return XDP_ABORTED;
	}
}

static __always_inline int schedule_resumed(struct xdp_md *ctx, struct frame *frame, bool request)
{
	const __u32 *queue;

	if (request)
		return find_arrival(ctx, frame) ? schedule_request(ctx, frame, frame->service) :
						  DROP(slow_path_full);
	queue = replying_queue(frame);
	return queue ? return_reply(ctx, frame, *queue) : DROP(unknown_reply);
}

SEC("xdp.frags")
int weir_resume(struct xdp_md *ctx)
{
	const struct weir_resume *resume = bytes_at(BYTES(ctx), 0, sizeof(*resume));
	enum weir_resume_task task;
	struct frame frame = {};
	bool traced;
	int verdict;

	if (!resume)
		return XDP_ABORTED;
	task = resume->task;
	describe_resumed(ctx, resume, &frame);
	if (task != WEIR_RESUME_REQUEST && task != WEIR_RESUME_REPLY)
		return run_task(ctx, &frame);
	traced = is_traced() && trace_arrival(ctx, &frame);
	verdict = schedule_resumed(ctx, &frame, task == WEIR_RESUME_REQUEST);
	if (traced)
		trace_outcome(ctx, &frame);
	/*
	 * The code shared with weir_xdp may not resize a frame, and has only noted where it ends.
	 */
	if (verdict == XDP_TX)
		bpf_xdp_adjust_tail(ctx, (int)(frame.ip_end - bpf_xdp_get_buff_len(ctx)));
	return verdict;
}

/* The controller runs this on each frame that it sends, with the interface and the flags in cb. */
SEC("tc")
int weir_transmit(struct __sk_buff *skb)
{
	const long result = bpf_clone_redirect(skb, skb->cb[0], skb->cb[1]);

	/* A qdisc or a device dropped it. The controller counts the other failures. */
	if (result > 0)
		(void)DROP(tc_send_failed);
	return result < 0;
}
