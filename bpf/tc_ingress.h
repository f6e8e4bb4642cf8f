/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * weir_relay, the TC ingress program. It fans out merged results (allreduce/merge.h), and sends the
 * frames that XDP has handed off because it cannot send them. That is so in generic mode, where the
 * copies of a broadcast share their bytes and cannot be addressed apart, and towards a veth whose
 * peer does not take XDP frames.
 */
#pragma once

#include <linux/pkt_cls.h>

#include "allreduce/merge.h"
#include "socket_assign.h"
#include "trace.h"

#define RELAY_DROP(skb, reason) \
	(trace_relay_drop(skb, REASON(reason)), (void)DROP(reason), TC_ACT_SHOT)

/*
 * A packet from a virtual device may be marked as needing its checksum finished, and the next
 * device would then finish it on top of ours. No helper reports that mark. But
 * bpf_l4_csum_replace() leaves exactly such a packet unchanged, which shows it.
 */
static __always_inline bool checksum_is_deferred(struct __sk_buff *skb, __u32 offset)
{
	__u16 before, after;

	return !bpf_skb_load_bytes(skb, offset, &before, sizeof(before)) &&
	       !bpf_l4_csum_replace(skb, offset, 0, 1, sizeof(before)) &&
	       !bpf_skb_load_bytes(skb, offset, &after, sizeof(after)) && before == after;
}

/* Addresses the packet along path. Returns 0, or -1 if it could not be changed. */
__global int relay_address(struct __sk_buff *skb, const struct shape *shape,
			   const struct weir_path *path)
{
	__u32 check_at;
	bool deferred;
	__u16 seed;

	if (!shape || !path)
		return -1;
	check_at = shape->udp + offsetof(struct udphdr, check);
	if (bpf_skb_vlan_pop(skb) || bpf_skb_pull_data(skb, shape->udp + sizeof(struct udphdr)))
		return -1;
	deferred = checksum_is_deferred(skb, check_at);
	if (!frame_write(BYTES(skb), shape, path))
		return -1;
	seed = pseudo_header_sum(shape, path);
	if (deferred && bpf_skb_store_bytes(skb, check_at, &seed, sizeof(seed), 0))
		return -1;
	if (path->vlan && bpf_skb_vlan_push(skb, bpf_htons(ETH_P_8021Q), path->vlan))
		return -1;
	return 0;
}

/* Sends a clone to each of those seats. Returns 0, or -1 if the packet could not be changed. */
__global int relay_copies(struct __sk_buff *skb, const struct shape *shape, __u32 job_index,
			  __u64 seats)
{
	const struct weir_job *job = lookup(&weir_jobs, job_index);

	if (!job)
		return -1;
	for (__u32 seat = 0; seat < WEIR_MAX_RANKS && job->members >> seat; seat++) {
		const struct weir_member *member;

		if (!((seats & job->members) >> seat & 1))
			continue;
		member = lookup(&weir_members, member_index(job_index, seat));
		if (!member || relay_address(skb, shape, &member->path))
			return -1;
		if (bpf_clone_redirect(skb, member->path.ifindex, 0) < 0)
			(void)RELAY_DROP(skb, no_egress);
	}
	return 0;
}

static __always_inline int relay_to_members(struct __sk_buff *skb, struct weir_handoff *handoff)
{
	struct shape *shape = &handoff->shape;

	if (relay_copies(skb, shape, handoff->job, ~handoff->notice.seats))
		return RELAY_DROP(skb, internal);
	if (handoff->notice.seats &&
	    (bpf_skb_change_tail(skb, shape->udp + sizeof(struct udphdr) + sizeof(struct weir_hdr),
				 0) ||
	     !become_notice(BYTES(skb), shape, &handoff->notice) ||
	     relay_copies(skb, shape, handoff->job, handoff->notice.seats)))
		return RELAY_DROP(skb, internal);
	return TC_ACT_STOLEN;
}

__global int relay_merged(struct __sk_buff *skb, __u32 job)
{
	struct frame frame = {};

	if (!parse_merged(skb, &frame))
		return RELAY_DROP(skb, handoff_lost);
	COUNT(batches);
	return relay_copies(skb, &frame.shape, job, ~0ULL) ? RELAY_DROP(skb, internal) :
							     TC_ACT_STOLEN;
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
		return RELAY_DROP(skb, handoff_lost);
	handoff = *found;
	/* Under RPS another CPU wrote the handoff, and may have reused it during the copy. */
	barrier();
	if (__sync_fetch_and_or(&found->stamp, 0) != mark->stamp)
		return RELAY_DROP(skb, handoff_lost);
	/*
	 * Of a sender's UDP_SEGMENT batch, XDP replaced only the first request's id with a ticket.
	 * The replies to the others would be matched to the wrong clients.
	 */
	if (skb->gso_size)
		return RELAY_DROP(skb, unsplit);

	/* The stack has moved any VLAN tag out of the frame. */
	handoff.shape.udp -= handoff.shape.ip - ETH_HLEN;
	handoff.shape.ip = ETH_HLEN;
	if (handoff.job != NO_JOB)
		return relay_to_members(skb, &handoff);
	if (!handoff.path.ifindex)
		return RELAY_DROP(skb, no_egress);
	if (exceeds_mtu(skb, &handoff.shape, handoff.path.ifindex))
		return RELAY_DROP(skb, too_big);
	if (relay_address(skb, &handoff.shape, &handoff.path))
		return RELAY_DROP(skb, internal);
	return (int)bpf_redirect(handoff.path.ifindex, 0);
}
