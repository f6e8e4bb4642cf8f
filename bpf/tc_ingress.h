/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * weir_relay, the TC ingress program. It fans out merged results (allreduce/merge.h), and sends the
 * frames that XDP has handed off because it cannot send them. Those are for an interface that takes
 * no XDP frames: one in generic or tc mode, a veth whose peer has GRO off, or one with a fault.
 */
#pragma once

#include "allreduce/merge.h"
#include "allreduce/samples.h"
#include "allreduce/tc_copies.h"
#include "socket_assign.h"
#include "trace.h"

static __always_inline bool write_headers(struct __sk_buff *skb, const struct shape *shape,
					  const struct weir_path *path)
{
	return frame_write(BYTES(skb), shape, path);
}

static __always_inline int relay_to_members(struct __sk_buff *skb, struct weir_handoff *handoff)
{
	struct shape *shape = &handoff->shape;

	if (relay_copies(skb, shape, handoff->job, ~handoff->notice.seats))
		return TC_DROP(skb, internal);
	if (handoff->notice.seats &&
	    (bpf_skb_change_tail(skb, shape->udp + sizeof(struct udphdr) + sizeof(struct weir_hdr),
				 0) ||
	     !become_notice(BYTES(skb), shape, &handoff->notice) ||
	     relay_copies(skb, shape, handoff->job, handoff->notice.seats)))
		return TC_DROP(skb, internal);
	return TC_CONSUMED;
}

__global int relay_merged(struct __sk_buff *skb, __u32 job)
{
	struct frame frame = {};

	if (!parse_merged(skb, &frame))
		return TC_DROP(skb, handoff_lost);
	COUNT(batches);
	if (skb->gso_size)
		sample_batch(skb, payload_offset(&frame) + skb->gso_size);
	return relay_copies(skb, &frame.shape, job, ~0ULL) ? TC_DROP(skb, internal) : TC_CONSUMED;
}

SEC("tc")
int weir_relay(struct __sk_buff *skb)
{
	const struct mark *mark = find_mark(BYTES(skb));
	struct weir_handoff *found, handoff;

	if (!mark)
		return pass_inward(skb);
	if (mark->cpu == MARK_MERGED)
		return relay_merged(skb, mark->stamp);
	found = find_handoff(mark);
	if (!found)
		return TC_DROP(skb, handoff_lost);
	handoff = *found;
	/* Under RPS another CPU wrote the handoff, and may have reused it during the copy. */
	barrier();
	if (__sync_fetch_and_or(&found->stamp, 0) != mark->stamp)
		return TC_DROP(skb, handoff_lost);
	/*
	 * Of a sender's UDP_SEGMENT batch, XDP replaced only the first request's id with a ticket.
	 * The replies to the others would be matched to the wrong clients.
	 */
	if (skb->gso_size)
		return TC_DROP(skb, unsplit);

	/* The stack has moved any VLAN tag out of the frame. */
	handoff.shape.udp -= handoff.shape.ip - ETH_HLEN;
	handoff.shape.ip = ETH_HLEN;
	if (handoff.job != NO_JOB)
		return relay_to_members(skb, &handoff);
	if (!handoff.path.ifindex)
		return TC_DROP(skb, no_egress);
	if (exceeds_mtu(skb, &handoff.shape, handoff.path.ifindex))
		return TC_DROP(skb, too_big);
	if (relay_address(skb, &handoff.shape, &handoff.path))
		return TC_DROP(skb, internal);
	return send_itself(skb, handoff.path.ifindex);
}
