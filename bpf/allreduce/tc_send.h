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
 *
 * In rounds with a direction, the members that receive no values get a header for each round. Those
 * cannot be a batch either, whose packets keep their length. So they are packed into one datagram.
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
	__u64 unnoticed;    /* those that have gone only to the members that receive their values */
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

/*
 * A length for copying a segment, or 0 if it is none. The helpers must be given at least 1, and
 * Linux 6.1 learns nothing from a test for 0, so the bound is tested on one less.
 */
static __always_inline __u64 bounded_length(__u64 length)
{
	length--;
	barrier_var(length);
	if (length >= sizeof(((struct segment *)0)->words))
		return 0;
	barrier_var(length);
	return length + 1;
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
	length = bounded_length(skb->len - offset < segment->length ? skb->len - offset :
								      segment->length);
	if (!length || bpf_skb_store_bytes(skb, offset, segment->words, length, 0))
		return 0;
	return (int)length;
}

/* Whether a segment is among those, as long as the first, and for the same members or peer. */
__global int goes_with(__u64 among, __u32 first_index, __u32 index)
{
	const struct segment *first = lookup(&weir_segments, first_index);
	const struct segment *segment = lookup(&weir_segments, index);

	if (!first || !segment || !(among >> index % MAX_SEGMENTS & 1) ||
	    segment->to_members != first->to_members || segment->receivers != first->receivers ||
	    segment->length != first->length)
		return false;
	if (segment->to_members)
		return header_in(segment)->job == header_in(first)->job;
	return segment->path.peer.port == first->path.peer.port &&
	       same_addr(&segment->path.peer.addr, &first->path.peer.addr);
}

/* Finds at most so many segments that go with the first, among those, and returns how many. */
__global int choose(__u64 among, __u32 first_index, __u32 most, __u64 *chosen)
{
	__u32 count = 0;

	if (!chosen)
		return 0;
	*chosen = 0;
	for (__u32 i = 0; i < MAX_SEGMENTS && among >> i; i++) {
		__u64 goes = goes_with(among, first_index, i) & (count - most) >> 31 & 1;

		barrier_var(goes);
		*chosen |= goes << i;
		count += goes;
	}
	return (int)count;
}

__global int is_in_memory(__u32 ifindex)
{
	const struct weir_port *port = lookup(&weir_ports, ifindex);

	return port && port->in_memory;
}

/* Whether all copies of a segment leave by interfaces that lead to no wire. */
__global int stays_in_memory(const struct segment *segment)
{
	const struct weir_job *job = segment ? lookup(&weir_jobs, header_in(segment)->job) : NULL;

	if (segment && !segment->to_members)
		return is_in_memory(segment->path.ifindex);
	for (__u32 seat = 0; job && seat < WEIR_MAX_RANKS; seat++)
		if (job->seat_ifindex[seat] && !is_in_memory(job->seat_ifindex[seat]))
			return false;
	return true;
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
	__u32 room, length = 0, count;
	__u64 chosen = 0;

	if (!batch || !first || !takes_batches(first))
		return 0;
	/* Their headers must fit one datagram. */
	count = choose(batch->unsent, first_index,
		       first->receivers == ~0ULL ? MAX_SEGMENTS : batch->step / WEIR_LINE, &chosen);
	room = skb->len - payload_offset(&batch->frame);
	/* A batch that ends in a shorter packet would end in a part of a duplicate. */
	if (room % batch->step)
		return 0;
	/* Replies without payloads are better sent singly than with duplicates. */
	if (count < 2 || (count * batch->step < room &&
			  (batch->step == sizeof(struct weir_hdr) || !stays_in_memory(first))))
		return 0;
	batch->unsent &= ~chosen;
	batch->unnoticed |= first->receivers == ~0ULL ? 0 : chosen;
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
	return send_clones(skb, &batch->frame.shape, first, first->receivers);
}

/* Cuts a segment down to its header. */
__global int cut_to_notice(struct batch *batch, __u32 index, __u8 by_tc)
{
	struct segment *segment = lookup(&weir_segments, index);

	if (!batch || !segment)
		return 0;
	segment->length = sizeof(struct weir_hdr);
	((struct weir_hdr *)segment->words)->by_tc = by_tc;
	return update_check(segment, &batch->frame);
}

/* Gives the packet a payload of that length, which ends a batch. Returns 0 or -1. */
static __always_inline int resize(struct __sk_buff *skb, struct batch *batch, __u32 length)
{
	batch->frame.shape.payload_len = length;
	length += payload_offset(&batch->frame);
	if ((skb->len != length || skb->gso_size) && bpf_skb_change_tail(skb, length, 0))
		return -1;
	return write_lengths(BYTES(skb), &batch->frame.shape) ? 0 : -1;
}

/* Sends the other members the headers of a segment and of those that go with it. */
__global int send_notices(struct __sk_buff *skb, struct batch *batch, __u32 first_index)
{
	const struct segment *first = lookup(&weir_segments, first_index);
	__u32 count, length = 0;
	__u64 chosen = 0;

	if (!batch || !first)
		return -1;
	count = choose(batch->unnoticed, first_index, batch->step / WEIR_LINE, &chosen);
	batch->unnoticed &= ~chosen;
	if (resize(skb, batch, count * WEIR_LINE))
		return -1;
	for (__u32 i = 0; i < MAX_SEGMENTS; i++) {
		if (!(chosen >> i & 1))
			continue;
		cut_to_notice(batch, i, WEIR_BY_TC_PACKED);
		length += store_segment(skb, batch, i, length);
	}
	return send_clones(skb, &batch->frame.shape, first, ~first->receivers);
}

/* Sends one segment by itself to those seats, or along its path. Returns 0 or -1. */
__global int send_alone(struct __sk_buff *skb, struct batch *batch, __u32 index, __u64 seats)
{
	struct segment *segment = lookup(&weir_segments, index);

	if (!batch || !segment || resize(skb, batch, segment->length) ||
	    !store_segment(skb, batch, index, 0))
		return -1;
	if (!batch->deferred)
		batch->frame.shape.payload_sum = sum_lines(segment, &batch->frame);
	return send_clones(skb, &batch->frame.shape, segment, seats);
}

/* Sends what is left of a segment once the batches have gone. Returns 0 or -1. */
__global int send_rest(struct __sk_buff *skb, struct batch *batch, __u32 index)
{
	const struct segment *segment = lookup(&weir_segments, index);

	if (!batch || !segment)
		return -1;
	if (batch->unnoticed >> index % MAX_SEGMENTS & 1)
		return send_notices(skb, batch, index);
	if (!(batch->unsent >> index % MAX_SEGMENTS & 1))
		return 0;
	if (send_alone(skb, batch, index, segment->receivers))
		return -1;
	if (segment->receivers == ~0ULL)
		return 0;
	cut_to_notice(batch, index, WEIR_BY_TC);
	return send_alone(skb, batch, index, ~segment->receivers);
}

/* Batches go first, since sending a packet alone ends the batch. Returns 0 or -1. */
__global int send_segments(struct __sk_buff *skb, struct batch *batch)
{
	__u32 tries = 0;

	if (!batch)
		return -1;
	batch->frame.shape.checksummed = true;
	/* A member's batch has few destinations: all members or some, itself, and the parent. */
	for (__u32 i = 0; i < MAX_SEGMENTS && i < batch->produced && tries < 3; i++) {
		if (!skb->gso_size || !batch->deferred || !(batch->unsent >> i & 1))
			continue;
		tries++;
		if (send_together(skb, batch, i))
			return -1;
	}
	for (__u32 i = 0; i < MAX_SEGMENTS && i < batch->produced; i++)
		if (send_rest(skb, batch, i))
			return -1;
	return 0;
}
