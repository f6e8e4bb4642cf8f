/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Addressing a packet at TC, and sending clones of it. The relay and weir_batch both do. */
#pragma once

#include <linux/errno.h>
#include <linux/pkt_cls.h>

#include "allreduce/jobs.h"
#include "net/firewall.h"
#include "net/instance.h"
#include "net/tracer.h"

/* Each program defines this, since each can describe other packets. */
__global int trace_tc_drop(struct __sk_buff *skb, __u32 reason);
/* And this, which is frame_write() in the way that suits it. */
static __always_inline bool write_headers(struct __sk_buff *skb, const struct shape *shape,
					  const struct weir_path *path);

#define TC_DROP(skb, reason) (trace_tc_drop(skb, REASON(reason)), (void)DROP(reason), TC_ACT_SHOT)
/* The verdict for a packet that has done its work. tcx would pass it on after TC_ACT_STOLEN. */
#define TC_CONSUMED TC_ACT_SHOT

/*
 * A packet from a virtual device may be marked as needing its checksum finished, and the next
 * device would then finish it on top of ours. No helper reports that mark. But
 * bpf_l4_csum_replace() leaves exactly such a packet unchanged, which shows it.
 */
static __always_inline bool checksum_is_deferred(struct __sk_buff *skb, __u32 offset)
{
	__u16 before, after;

	if (bpf_skb_load_bytes(skb, offset, &before, sizeof(before)) ||
	    bpf_l4_csum_replace(skb, offset, 0, 1, sizeof(before)) ||
	    bpf_skb_load_bytes(skb, offset, &after, sizeof(after)))
		return false;
	if (before != after)
		bpf_skb_store_bytes(skb, offset, &before, sizeof(before), 0);
	return before == after;
}

/*
 * The stack takes an IPv4 packet from one of its own addresses only if that comes with its route,
 * as one that the host has sent does. A result that was made of another host's packet has none. So
 * it goes to lo with this at the start of its source MAC address, and weir_batch there has the
 * kernel route it, which clears that. Others must not go that way: Linux 6.1 would leak their
 * route.
 */
#define UNROUTED_MARK 0x5202

static __always_inline bool is_unrouted(struct __sk_buff *skb)
{
	const __u16 *source = bytes_at(BYTES(skb), ETH_ALEN, sizeof(*source));

	return source && *source == UNROUTED_MARK;
}

static __always_inline long mark_unrouted(struct __sk_buff *skb)
{
	const __u16 mark = UNROUTED_MARK;

	return bpf_skb_store_bytes(skb, ETH_ALEN, &mark, sizeof(mark), 0);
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
	if (!write_headers(skb, shape, path))
		return -1;
	seed = pseudo_header_sum(shape, path);
	if (deferred && bpf_skb_store_bytes(skb, check_at, &seed, sizeof(seed), 0))
		return -1;
	if (path->is_local && !shape->ipv6 && skb->ifindex != WEIR_LOOPBACK && mark_unrouted(skb))
		return -1;
	if (path->vlan && bpf_skb_vlan_push(skb, bpf_htons(ETH_P_8021Q), path->vlan))
		return -1;
	return 0;
}

/* result is bpf_clone_redirect()'s. A positive one comes from a qdisc or a device that dropped it.
 */
static __always_inline void count_unsent(struct __sk_buff *skb, long result)
{
	if (result > 0 || result == -ENOMEM || result == -ENOBUFS)
		(void)TC_DROP(skb, tc_send_failed);
	else
		(void)TC_DROP(skb, no_egress);
}

/*
 * Returns the verdict that sends the packet itself. The kernel does that after the program has
 * ended, so the packet gets a tag by which losses.bpf.c knows it if it is dropped. The tag is in
 * tc_index, since routing rules and other tools' programs go by a packet's mark.
 */
static __always_inline int send_itself(struct __sk_buff *skb, __u32 ifindex)
{
	const struct weir_firewall *kernel = lookup(&weir_firewall, 0);

	if (kernel)
		skb->tc_index = kernel->tag;
	return (int)bpf_redirect(ifindex, 0);
}

/* Sends a clone along path. Returns 0, or -1 if the packet could not be changed. */
static __always_inline int relay_copy(struct __sk_buff *skb, const struct shape *shape,
				      const struct weir_path *path)
{
	long result;

	if (relay_address(skb, shape, path))
		return -1;
	result = bpf_clone_redirect(skb, path->ifindex, 0);
	if (result)
		count_unsent(skb, result);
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
		if (!member || relay_copy(skb, shape, &member->path))
			return -1;
	}
	return 0;
}
