/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Sending a frame on. There are three things that the XDP program cannot do: resize a frame
 * (libxdp's dispatcher would refuse the program), address the copies of a broadcast, and reach
 * every kind of interface. In those cases it writes what remains to be done into a handoff, in a
 * per-CPU ring, and overwrites the frame's MAC addresses with a mark that names that handoff. The
 * devmap's egress program or the TC relay then finishes the frame.
 */
#pragma once

#include "net/frame.h"
#include "net/instance.h"
#include "net/mtu.h"
#include "net/notice.h"

/* Well above the 64 frames that a driver handles before it flushes them. */
#define HANDOFFS 256
#define NO_JOB	 0xffffffff

/* How a request's second copy differs from the first. */
struct clone {
	__u16 wanted;
	__u16 queue;
	__u32 ticket;
};

struct weir_handoff {
	__u32 stamp;
	__u32 cookie; /* random, so that a mark cannot be forged from outside */
	__u32 job;    /* to whose members it goes; with NO_JOB it goes along path */
	struct shape shape;
	struct weir_path path;
	struct clone clone;
	struct notice notice; /* of a job's result */
};

struct weir_handoff_ring {
	__u32 last_stamp;
	struct weir_handoff handoffs[HANDOFFS];
};

struct broadcast_devmap {
	__uint(type, BPF_MAP_TYPE_DEVMAP);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct bpf_devmap_val));
	__uint(max_entries, WEIR_MAX_RANKS);
};

struct egress_devmap {
	__uint(type, BPF_MAP_TYPE_DEVMAP_HASH);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct bpf_devmap_val));
	__uint(max_entries, WEIR_MAX_PORTS);
};

MAP(weir_handoffs, PERCPU_ARRAY, __u32, struct weir_handoff_ring, 1);
/*
 * The devmap is inside another map. One that a program names directly must agree with that program
 * on support for fragments, and under the dispatcher the XDP program loses that flag.
 */
MAP_OF_MAPS(weir_egress, ARRAY, struct egress_devmap, 1);

static __always_inline bool relaying(enum weir_relay_mode mode)
{
	const struct weir_config *config = lookup(&weir_config, 0);

	return config && config->relay >= mode;
}

/* Whether frames that arrive on the interface, which is in native mode, can be redirected. */
__global int can_redirect_from(__u32 ifindex)
{
	const struct weir_port *port = port_at(ifindex);

	return !port || !(port->faults & WEIR_FAULT_NO_REDIRECT);
}

__global int ports_need_relay(__u32 from, __u32 to, __u32 straight_back)
{
	const struct weir_port *in = port_at(from), *out;

	if (!in || in->passes == WEIR_PASS_ALL)
		return true;
	if (straight_back && in->keeps_xdp_tx)
		return false;
	if (in->faults & WEIR_FAULT_NO_REDIRECT)
		return true;
	out = port_at(to);
	return !out || out->needs_relay == WEIR_RELAY_ALL;
}

/* Whether XDP cannot send from one interface to the other. Most boxes are spared the lookups. */
static __always_inline bool needs_relay(__u32 from, __u32 to, bool straight_back)
{
	return relaying(WEIR_RELAY_ALL) && ports_need_relay(from, to, straight_back);
}

/* Writes a handoff and marks the frame. path is NULL for a broadcast. Returns NULL on failure. */
static __always_inline struct weir_handoff *hand_off(struct xdp_md *ctx, const struct shape *shape,
						     __u32 job, const struct weir_path *path)
{
	struct weir_handoff_ring *ring = lookup(&weir_handoffs, 0);
	struct mark *mark = bytes_at(BYTES(ctx), 0, sizeof(*mark));
	struct weir_handoff *handoff;
	__u32 stamp;

	if (!ring || !mark)
		return NULL;
	stamp = ++ring->last_stamp;
	handoff = &ring->handoffs[stamp % HANDOFFS];
	/* A full barrier, so that a reader on another CPU sees this before any of the rest. */
	__sync_lock_test_and_set(&handoff->stamp, stamp);
	handoff->cookie = bpf_get_prandom_u32();
	handoff->job = job;
	handoff->clone.wanted = false;
	handoff->shape = *shape;
	if (path)
		handoff->path = *path;
	*mark = (struct mark){ stamp, bpf_get_smp_processor_id(), MARK_MAGIC, handoff->cookie };
	return handoff;
}

static __always_inline struct weir_handoff *find_handoff(const struct mark *mark)
{
	struct weir_handoff_ring *ring;
	struct weir_handoff *handoff;
	__u32 zero = 0;

	/* RPS may have moved the frame to another CPU since. */
	ring = bpf_map_lookup_percpu_elem(&weir_handoffs, &zero, mark->cpu);
	if (!ring)
		return NULL;
	handoff = &ring->handoffs[mark->stamp % HANDOFFS];
	return handoff->stamp == mark->stamp && handoff->cookie == mark->cookie ? handoff : NULL;
}

/* The bytes that the frame gains or loses if its VLAN tag is added or removed to suit path. */
static __always_inline int tag_growth(const struct shape *shape, const struct weir_path *path)
{
	return (path->vlan ? ETH_HLEN + VLAN_LEN : ETH_HLEN) - shape->ip;
}

static __always_inline bool is_jumbo(struct xdp_md *ctx, const struct frame *frame)
{
	struct bytes bytes = BYTES(ctx);

	return bytes.end - bytes.start < frame->ip_end;
}

/* The controller sends a resumed frame itself, so this only writes the path into it. */
__global int report_path(struct xdp_md *ctx, const struct weir_path *path)
{
	struct weir_resume *resume = bytes_at(BYTES(ctx), 0, sizeof(*resume));
	void *devmap = lookup(&weir_egress, 0);

	if (!resume || !path || !devmap)
		return DROP(internal);
	if (!lookup(devmap, path->ifindex))
		return DROP(no_egress);
	resume->path = *path;
	resume->mtu = path_mtu(ctx, path, UNKNOWN_MTU);
	return XDP_TX;
}

/* Generic mode may see a sender's UDP_SEGMENT batch as one frame, which the relay then drops. */
static __always_inline bool is_unsplit_batch(struct xdp_md *ctx, const struct frame *frame,
					     const struct weir_path *path)
{
	return needs_relay(frame->back.ifindex, path->ifindex, true) &&
	       exceeds_mtu(ctx, &frame->shape, frame->back.ifindex);
}

/* Sends the frame along path, and returns the XDP verdict. */
__global int forward(struct xdp_md *ctx, const struct frame *frame, const struct weir_path *path)
{
	void *devmap = lookup(&weir_egress, 0);
	bool straight_back;
	__u32 length, mtu;

	if (!frame || !path || !devmap)
		return DROP(internal);
	if (frame->resumed)
		return report_path(ctx, path);
	length = ip_length(&frame->shape);
	mtu = path_mtu(ctx, path, frame->of_service ? length : 0);
	if (length > mtu && !is_unsplit_batch(ctx, frame, path))
		return frame->of_service ? send_in_fragments(ctx, frame, path, mtu) : DROP(too_big);

	straight_back = path->ifindex == frame->back.ifindex && !tag_growth(&frame->shape, path);
	if (path->is_local || needs_relay(frame->back.ifindex, path->ifindex, straight_back) ||
	    (!straight_back && is_jumbo(ctx, frame) && relaying(WEIR_RELAY_JUMBO)))
		return hand_off(ctx, &frame->shape, NO_JOB, path) ? XDP_PASS : DROP(internal);
	if (tag_growth(&frame->shape, path)) {
		if (!hand_off(ctx, &frame->shape, NO_JOB, path))
			return DROP(internal);
	} else {
		if (!frame_write(BYTES(ctx), &frame->shape, path))
			return DROP(internal);
		if (straight_back)
			return XDP_TX;
	}
	if (bpf_redirect_map(devmap, path->ifindex, 0) != XDP_REDIRECT)
		return DROP(no_egress);
	return XDP_REDIRECT;
}
