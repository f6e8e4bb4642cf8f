// SPDX-License-Identifier: MIT
/*
 * Programs that help to give a veth the faults of real cards.
 *
 * Two stand in for a driver that leaves XDP's first buffer empty, as mlx5 does at large MTUs. A
 * veth hands XDP a redirected frame just as it was laid out. So pad, at TC egress of the veth's
 * peer, makes each IPv4 packet too long for one buffer, and sends it through a spare pair of veths.
 * At their other end, hide moves it into its fragment, all but the Ethernet header that the kernel
 * insists on, and sends it on by XDP.
 */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define SPARE_IFINDEX 999
#define LONGEST	      2047
#define NOTE_AT	      6144 /* past a first buffer and the longest frame */

struct note {
	__u32 length, ifindex;
	__u32 complements[2]; /* so that the note adds nothing to a checksum */
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__type(key, __u32);
	__type(value, __u8[LONGEST + 1]);
	__uint(max_entries, 1);
} hide_copy SEC(".maps");

SEC("tc")
int pad(struct __sk_buff *skb)
{
	const struct note note = { skb->len, skb->ifindex, { ~skb->len, ~skb->ifindex } };

	if (skb->protocol != bpf_htons(ETH_P_IP))
		return TC_ACT_OK;
	if (bpf_skb_change_tail(skb, NOTE_AT + sizeof(note), 0) ||
	    bpf_skb_store_bytes(skb, NOTE_AT, &note, sizeof(note), 0))
		return TC_ACT_SHOT;
	return (int)bpf_redirect(SPARE_IFINDEX, 0);
}

/* At TC egress, which XDP's frames never pass, this gives IPv4 packets a source MAC of their own.
 */
SEC("classifier")
int stamp(struct __sk_buff *skb)
{
	const __u8 source[ETH_ALEN] = { 2, 0, 0, 0, 0, 0x7c };

	if (skb->protocol == bpf_htons(ETH_P_IP))
		bpf_skb_store_bytes(skb, ETH_ALEN, source, sizeof(source), 0);
	return TC_ACT_UNSPEC;
}

SEC("xdp.frags")
int hide(struct xdp_md *ctx)
{
	void *copy = bpf_map_lookup_elem(&hide_copy, &(__u32){ 0 });
	struct note note;
	__u32 length;

	if (!copy || bpf_xdp_load_bytes(ctx, NOTE_AT, &note, sizeof(note)))
		return XDP_DROP;
	length = ((note.length - 1) & LONGEST) + 1;
	if (bpf_xdp_load_bytes(ctx, 0, copy, length) ||
	    bpf_xdp_adjust_head(ctx, (int)(ctx->data_end - ctx->data - ETH_HLEN)) ||
	    bpf_xdp_store_bytes(ctx, 0, copy, length) ||
	    bpf_xdp_adjust_tail(ctx, (int)(length - bpf_xdp_get_buff_len(ctx))))
		return XDP_DROP;
	return (int)bpf_redirect(note.ifindex, 0);
}
