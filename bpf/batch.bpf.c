// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * weir_batch aggregates at TC ingress, in place of weir_xdp, on interfaces whose packets arrive in
 * batches. XDP would have the kernel split each batch first, which costs more than the adding. It
 * also sits behind weir_xdp where that passes some aggregation packets up (see enum weir_passing),
 * and on lo for members on the box's own host.
 *
 * A batch is a run of ordinary packets under one set of headers. The network may split or merge it
 * anywhere, so each packet is handled by itself (allreduce/aggregate.h), and only the speed depends
 * on how they arrive. This is an object of its own, which uses the maps that weir.bpf.c has made.
 */
#include "allreduce/tc_entry.h"

#include "allreduce/tc_send.h"
#include "allreduce/trace_rounds.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Enough for any IPv4 options, and for the IPv6 extension headers that occur. */
#define LONGEST_HEADERS 256

static __always_inline struct bytes bytes_in(struct segment *segment)
{
	return (struct bytes){ segment->words, (void *)packet_end(segment) };
}

/* Returns an XDP verdict. */
__global int aggregate_traced(struct segment *segment, struct frame *frame)
{
	const struct weir_counters *counters = lookup(&weir_counters, 0);
	struct weir_draft *draft = start_draft();
	int verdict;

	if (!segment || !frame || !counters || !draft)
		return aggregate(segment, frame);
	draft->before = *counters;
	describe_addresses(draft, frame);
	describe_aggregation(draft, bytes_in(segment), 0, frame->shape.payload_len);
	verdict = aggregate(segment, frame);
	trace_round(header_of(segment, frame), draft, counters);
	trace_new_drop(draft, counters);
	return verdict;
}

/* Handles the packet at that offset in the batch's payload. Returns an XDP verdict. */
__global int handle_segment(struct __sk_buff *skb, struct batch *batch, __u32 offset, __u32 length)
{
	struct segment *segment = batch ? new_segment(batch->produced) : NULL;
	__u64 copied;
	int verdict;

	if (!segment)
		return DROP(internal);
	copied = bounded_length(length < sizeof(segment->words) ? length : sizeof(segment->words),
				sizeof(segment->words));
	if (copied &&
	    bpf_skb_load_bytes(skb, payload_offset(&batch->frame) + offset, segment->words, copied))
		copied = 0;
	segment->length = copied;
	segment->sender = header_in(segment)->seat % WEIR_MAX_RANKS;
	segment->verified = batch->verified;
	/* GRO also leaves the checksum deferred, in what it merged after a wire. */
	segment->in_memory = batch->deferred && !skb->gso_size;
	batch->frame.shape.payload_len = length;
	verdict = is_traced() ? aggregate_traced(segment, &batch->frame) :
				aggregate(segment, &batch->frame);
	if (verdict == XDP_TX)
		batch->unsent |= 1ULL << batch->produced++ % WEIR_MAX_BATCH;
	return verdict;
}

/* A batch that begins with a join goes to the controller whole, so all of it counts as joins. */
__global int pass_joins(const struct batch *batch, __u32 length)
{
	for (__u32 i = 1; batch && i < WEIR_MAX_BATCH; i++) {
		if (i * batch->stride >= length)
			return TC_ACT_UNSPEC;
		if (pass_join(&batch->frame) != XDP_PASS)
			break;
	}
	return TC_ACT_SHOT;
}

__global int handle_batch(struct __sk_buff *skb, struct batch *batch)
{
	__u32 length;

	if (!batch)
		return TC_ACT_SHOT;
	length = batch->frame.shape.payload_len;
	batch->stride = skb->gso_size ?: length;
	if (skb->gso_size &&
	    skb->len - payload_offset(&batch->frame) > WEIR_MAX_BATCH * batch->stride)
		return TC_DROP(skb, unsplit);
	batch->deferred =
		checksum_is_deferred(skb, batch->frame.shape.udp + offsetof(struct udphdr, check));
	/* A deferred checksum means that the packet never left memory, or that GRO checked it. */
	batch->verified = batch->deferred || (batch->frame.udp_check &&
					      bpf_csum_level(skb, BPF_CSUM_LEVEL_QUERY) >= 0);
	for (__u32 i = 0; i < WEIR_MAX_BATCH; i++) {
		__u32 offset = i * batch->stride;
		__u32 left = length - offset;

		if (handle_segment(skb, batch, offset,
				   left < batch->stride ? left : batch->stride) == XDP_PASS &&
		    !i)
			return pass_joins(batch, length);
		if (left <= batch->stride)
			break;
	}
	if (send_segments(skb, batch))
		return TC_DROP(skb, internal);
	return batch->returns ? send_itself(skb, skb->ifindex) : TC_CONSUMED;
}

/* Some drivers leave a part of the headers in pages. Only then are they pulled, which may copy. */
__global int parse_headers(struct __sk_buff *skb, struct frame *frame)
{
	__u32 wanted;

	if (!frame)
		return false;
	if (frame_parse(BYTES(skb), frame))
		return true;
	wanted = frame->shape.udp ? payload_offset(frame) : ETH_HLEN + sizeof(struct ipv6hdr);
	if (wanted > skb->len || bytes_at(BYTES(skb), wanted - 1, 1) ||
	    bpf_skb_pull_data(skb, skb->len < LONGEST_HEADERS ? skb->len : LONGEST_HEADERS))
		return false;
	*frame = (struct frame){};
	return frame_parse(BYTES(skb), frame);
}

static __always_inline void count_passed(__u32 ifindex)
{
	const struct weir_port *port = lookup(&weir_ports, ifindex);

	if (!port || !port->passes) /* else XDP has counted it */
		COUNT(passed);
}

SEC("tc")
int weir_batch(struct __sk_buff *skb)
{
	const struct weir_listener *listener = NULL;
	struct batch batch = {};
	struct frame *frame = &batch.frame;

	frame->back.is_local = skb->ifindex == WEIR_LOOPBACK;
	if (frame->back.is_local && is_unrouted(skb))
		return (int)bpf_redirect_neigh(WEIR_LOOPBACK, NULL, 0, 0);
	/* XDP may have run first, and handed a frame to the relay. */
	if (find_mark(BYTES(skb)))
		return TC_ACT_UNSPEC;
	/* The stack has taken one VLAN tag out of the frame. One with another is not for Weir. */
	if (parse_headers(skb, frame) && frame->shape.ip == ETH_HLEN)
		listener = find_listener(&frame->back.local);
	if (!listener || listener->kind != WEIR_LISTENER_AGGREGATION) {
		if (!frame->back.is_local)
			count_passed(skb->ifindex);
		return TC_ACT_UNSPEC;
	}
	if (frame->fragment)
		return TC_DROP(skb, fragment);
	if (payload_offset(frame) + frame->shape.payload_len != frame->ip_end ||
	    frame->ip_end > skb->len)
		return TC_DROP(skb, truncated);
	frame->back.ifindex = skb->ifindex;
	frame->back.vlan = skb->vlan_present ? skb->vlan_tci & VLAN_ID_MASK : 0;
	return handle_batch(skb, &batch);
}

/* Services need XDP, so every packet that this program drops was for aggregation. */
__global int trace_tc_drop(struct __sk_buff *skb, __u32 reason)
{
	struct weir_draft *draft = is_traced() ? start_draft() : NULL;
	struct frame frame = {};

	if (!draft)
		return 0;
	if (frame_parse(BYTES(skb), &frame)) {
		describe_addresses(draft, &frame);
		describe_aggregation(draft, BYTES(skb), payload_offset(&frame),
				     frame.shape.payload_len);
	}
	draft->event.reason = reason;
	return emit(&draft->event, WEIR_TRACE_DROP);
}
