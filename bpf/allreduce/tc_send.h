/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Sending the segments that a batch has produced. TC cannot make packets, so each is written into
 * the batch's own buffer, which is then cloned.
 *
 * Workers cut their batches alike, so one batch usually completes all of its rounds or none. It
 * then leaves as a batch again, for the cost of one clone for each member. Otherwise there is a
 * choice, since no helper makes a batch shorter and leaves it a batch:
 *
 *   - One packet at a time. Each clone still has the whole batch's memory, which a socket on this
 *     machine is charged for. A few would fill it, so this is for devices that lead to a wire.
 *   - As a batch with a shorter IP length, at which the receiver's stack cuts it. That is free in
 *     memory. A device that splits the batch sends the rest too, so the rest is made duplicates.
 */
#pragma once

#include "allreduce/tc_copies.h"
#include "allreduce/tc_entry.h"

/* As many as GRO merges, and as a worker sends at once. */
#define MAX_SEGMENTS 64

MAP(weir_segments, PERCPU_ARRAY, __u32, struct segment, MAX_SEGMENTS);

struct batch {
	struct frame frame; /* its payload_len is that of the segment in hand */
	__u64 unsent;	    /* a mask of weir_segments */
	__u32 produced;	    /* how many of those are in use */
	__u32 step;	    /* the length of each packet but the last */
	bool deferred;	    /* see checksum_is_deferred() */
	bool verified;
};

static __always_inline const struct weir_hdr *header_in(const struct segment *segment)
{
	return (const struct weir_hdr *)segment->words;
}

/* Returns 0, or -1 if the packet could not be changed. */
static __always_inline int send_clones(struct __sk_buff *skb, const struct shape *shape,
				       const struct segment *segment, __u64 seats)
{
	if (segment->to_members)
		return relay_copies(skb, shape, header_in(segment)->job, seats);
	return relay_copy(skb, shape, &segment->path);
}

/* Writes a segment at that offset in the payload. Returns its length, or 0. */
__global int store_segment(struct __sk_buff *skb, const struct batch *batch, __u32 index,
			   __u32 offset)
{
	const struct segment *segment = lookup(&weir_segments, index);
	__u64 length;

	if (!batch || !segment)
		return 0;
	offset += payload_offset(&batch->frame);
	length = skb->len - offset < segment->length ? skb->len - offset : segment->length;
	barrier_var(length);
	if (length < 1 || length > sizeof(segment->words) ||
	    bpf_skb_store_bytes(skb, offset, segment->words, length, 0))
		return 0;
	return (int)length;
}

/* Whether a segment can leave in one batch with the first, as the same packet for everyone. */
__global int goes_with(const struct batch *batch, __u32 first_index, __u32 index)
{
	const struct segment *first = lookup(&weir_segments, first_index);
	const struct segment *segment = lookup(&weir_segments, index);

	if (!batch || !first || !segment || !(batch->unsent >> index % MAX_SEGMENTS & 1) ||
	    segment->to_members != first->to_members)
		return false;
	if (!segment->to_members)
		return segment->path.peer.port == first->path.peer.port &&
		       same_addr(&segment->path.peer.addr, &first->path.peer.addr);
	return header_in(segment)->job == header_in(first)->job &&
	       (segment->receivers == ~0ULL || segment->length == sizeof(struct weir_hdr));
}

static __always_inline bool stays_in_memory(const struct batch *batch)
{
	const struct weir_port *port = lookup(&weir_ports, batch->frame.back.ifindex);

	return port && port->in_memory;
}

/* A member that has asked for unmerged results could not take a batch of anything. */
static __always_inline bool takes_batches(const struct segment *segment)
{
	const struct weir_job *job = lookup(&weir_jobs, header_in(segment)->job);

	return !segment->to_members || (job && !job->unmerged);
}

/* Sends a segment, and the later ones that go with it, as one batch if that is possible. */
__global int send_together(struct __sk_buff *skb, struct batch *batch, __u32 first_index)
{
	const struct segment *first = lookup(&weir_segments, first_index);
	__u32 room, length = 0, count = 0;
	__u64 chosen = 0;

	if (!batch || !first || !takes_batches(first))
		return 0;
	for (__u32 i = 0; i < MAX_SEGMENTS && i < batch->produced; i++) {
		__u64 goes = goes_with(batch, first_index, i) & 1;

		chosen |= goes << i;
		count += goes;
	}
	room = skb->len - payload_offset(&batch->frame);
	/* Replies without payloads are better sent singly than with duplicates. */
	if (count < 2 || (count * batch->step < room &&
			  (batch->step == sizeof(struct weir_hdr) || !stays_in_memory(batch))))
		return 0;
	batch->unsent &= ~chosen;
	/* This copies the batch out of its pages once, and not a piece for each segment. */
	if (bpf_skb_pull_data(skb, skb->len))
		return -1;
	for (__u32 i = 0; i < MAX_SEGMENTS && i < batch->produced; i++)
		if (chosen >> i & 1)
			length += store_segment(skb, batch, i, length);
	for (__u32 i = 0; i < MAX_SEGMENTS && length + i * batch->step < room; i++)
		store_segment(skb, batch, first_index, length + i * batch->step);
	batch->frame.shape.payload_len = length;
	if (!write_lengths(BYTES(skb), &batch->frame.shape))
		return -1;
	COUNT(batches);
	return send_clones(skb, &batch->frame.shape, first, ~0ULL);
}

/* Makes the packet hold just the segment's first so many bytes. Returns 0 or -1. */
__global int load_alone(struct __sk_buff *skb, struct batch *batch, __u32 index, __u32 length)
{
	struct segment *segment = lookup(&weir_segments, index);
	struct shape *shape;

	if (!batch || !segment)
		return -1;
	shape = &batch->frame.shape;
	shape->payload_len = length;
	if (segment->length != length) {
		segment->length = length;
		update_check(segment, &batch->frame);
	}
	if (!batch->deferred)
		shape->payload_sum = sum_lines(segment, &batch->frame);
	length += payload_offset(&batch->frame);
	if ((skb->len != length || skb->gso_size) && bpf_skb_change_tail(skb, length, 0))
		return -1;
	return store_segment(skb, batch, index, 0) && write_lengths(BYTES(skb), shape) ? 0 : -1;
}

/* Sends one segment by itself: whole to its receivers, and then its header to the others. */
__global int send_alone(struct __sk_buff *skb, struct batch *batch, __u32 index)
{
	const struct segment *segment = lookup(&weir_segments, index);

	if (!batch || !segment || load_alone(skb, batch, index, segment->length) ||
	    send_clones(skb, &batch->frame.shape, segment, segment->receivers))
		return -1;
	if (segment->receivers == ~0ULL)
		return 0;
	return load_alone(skb, batch, index, sizeof(struct weir_hdr)) ?:
		       send_clones(skb, &batch->frame.shape, segment, ~segment->receivers);
}

/* Batches go first, since sending a packet alone ends the batch. Returns 0 or -1. */
__global int send_segments(struct __sk_buff *skb, struct batch *batch)
{
	__u32 tries = 0;

	if (!batch)
		return -1;
	batch->frame.shape.checksummed = true;
	/* A member's batch has at most three destinations: all members, itself and the parent. */
	for (__u32 i = 0; i < MAX_SEGMENTS && i < batch->produced && tries < 3; i++) {
		if (!skb->gso_size || !batch->deferred || !(batch->unsent >> i & 1))
			continue;
		tries++;
		if (send_together(skb, batch, i))
			return -1;
	}
	for (__u32 i = 0; i < MAX_SEGMENTS && i < batch->produced; i++)
		if ((batch->unsent >> i & 1) && send_alone(skb, batch, i))
			return -1;
	return 0;
}
