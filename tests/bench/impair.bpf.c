// SPDX-License-Identifier: MIT
/* What netem and an ECN-marking queue would do, for kernels that have neither. */
#include <linux/pkt_cls.h>

#include "net/base.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define LOSS_ONE_IN 100
/* mark() models the queue of a link of 500 Mbit/s, and marks once that holds a millisecond. */
#define NS_PER_BYTE   16
#define MARK_AFTER_NS 1000000
#define MOST_MERGED   64
#define HEADER_BYTES  42

MAP(free_at, ARRAY, __u32, __u64, 1);

/*
 * Loses one packet in a hundred. Splitting a batch to drop one would cost much CPU time. So this
 * spoils that packet's magic number instead, and its receiver discards it.
 */
SEC("tc")
int spoil(struct __sk_buff *skb)
{
	__u32 size = skb->gso_size;

	if (!size)
		return bpf_get_prandom_u32() % LOSS_ONE_IN ? TC_ACT_OK : TC_ACT_SHOT;
	for (__u32 i = 0; i < MOST_MERGED && HEADER_BYTES + i * size < skb->len; i++)
		if (bpf_get_prandom_u32() % LOSS_ONE_IN == 0)
			bpf_skb_store_bytes(skb, HEADER_BYTES + i * size, &(__u8){ 0 }, 1, 0);
	return TC_ACT_OK;
}

/* Sets the ECN mark. free_at is the time at which the link will have sent all that is queued. */
SEC("tc")
int mark(struct __sk_buff *skb)
{
	__u64 *link = lookup(&free_at, 0), now = bpf_ktime_get_ns();
	__u64 bytes = skb->len + (skb->gso_segs > 1 ? (skb->gso_segs - 1ULL) * HEADER_BYTES : 0);

	if (!link)
		return TC_ACT_OK;
	if (*link < now)
		*link = now;
	/* On a wire, the last of a merged packet's parts would wait for the others. */
	if (__sync_add_and_fetch(link, bytes * NS_PER_BYTE) > now + MARK_AFTER_NS)
		bpf_skb_ecn_set_ce(skb);
	return TC_ACT_OK;
}
