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
 * So where the others are behind a wire, members on the box's own host get the second kind first.
 *
 * In rounds with a direction, the members that receive no values get a header for each round. Those
 * cannot be a batch either, whose packets keep their length. So they are packed into one datagram.
 */
#pragma once

#include "allreduce/tc_copies.h"
#include "allreduce/tc_entry.h"

/* A member's batch has few destinations: all members or some, itself, and the parent. */
#define BATCH_TRIES 3

struct batch {
	struct frame frame; /* its payload_len is that of the segment in hand */
	__u64 unsent;	    /* a mask of segments */
	__u64 notices_due;  /* those that have gone only to the members that receive their values */
	__u64 sent_locally; /* the unsent that members on the box's own host have had */
	__u16 stride;	    /* the length of each packet but the last */
	__u8 produced;	    /* how many segments are in use */
	bool deferred;	    /* see checksum_is_deferred() */
	bool verified;
	__u8 tries;   /* that are left, at sending segments together */
	bool returns; /* the packet is addressed as the last copy, and goes back the way it came */
};

static __always_inline const struct weir_hdr *header_in(const struct segment *segment)
{
	return (const struct weir_hdr *)segment->words;
}

/*
 * A length for copying at most so many bytes, or 0 if it is none. The helpers must be given at
 * least 1, and Linux 6.1 learns nothing from a test for 0, so the bound is tested on one less.
 */
static __always_inline __u64 bounded_length(__u64 length, const __u64 most)
{
	length--;
	barrier_var(length);
	if (length >= most)
		return 0;
	barrier_var(length);
	return length + 1;
}

/*
 * Also writes the lengths, and works on a copy. For a program that writes into packets directly,
 * the kernel first unshares every packet that it sees, which would slow all TCP over lo or a veth.
 */
static __always_inline bool write_headers(struct __sk_buff *skb, const struct shape *shape,
					  const struct weir_path *path)
{
	struct segments *all = lookup(&weir_segments, bpf_get_smp_processor_id());
	const __u64 length =
		bounded_length(shape->udp + sizeof(struct udphdr), sizeof(all->headers));
	struct bytes copy;

	if (!all || !length || bpf_skb_load_bytes(skb, 0, all->headers, length))
		return false;
	copy = (struct bytes){ all->headers, (void *)all->headers + length };
	return write_lengths(copy, shape) && frame_write(copy, shape, path) &&
	       !bpf_skb_store_bytes(skb, 0, all->headers, length, 0);
}

/*
 * Returns 0, or -1 if the packet could not be changed. A clone costs a copy of the whole packet. So
 * if nothing else is left to send, the sender gets the packet itself. The way to any other member
 * may be gone, which only a clone would report.
 */
__global int send_clones(struct __sk_buff *skb, struct batch *batch, __u32 index, __u64 seats)
{
	const struct segment *segment = segment_at(index);
	const struct weir_member *sender;
	__u64 own;

	if (!batch || !segment)
		return -1;
	if (!segment->to_members)
		return relay_copy(skb, &batch->frame.shape, &segment->path);
	own = seat_bit(segment->sender);
	sender = lookup(&weir_members, member_index(header_in(segment)->job, segment->sender));
	batch->returns = !batch->unsent && !batch->notices_due && (seats & own) && sender &&
			 sender->token && sender->path.ifindex == skb->ifindex;
	if (relay_copies(skb, &batch->frame.shape, header_in(segment)->job,
			 batch->returns ? seats & ~own : seats))
		return -1;
	return batch->returns && sender ? relay_address(skb, &batch->frame.shape, &sender->path) :
					  0;
}

/* Writes a segment at that offset in the payload. Returns its length, or 0. */
__global int store_segment(struct __sk_buff *skb, const struct batch *batch, __u32 index,
			   __u32 offset)
{
	const struct segment *segment = segment_at(index);
	__u64 length;

	if (!batch || !segment)
		return 0;
	offset += payload_offset(&batch->frame);
	length = bounded_length(segment->length, sizeof(segment->words));
	if (!length || bpf_skb_store_bytes(skb, offset, segment->words, length, 0))
		return 0;
	return (int)length;
}

/* Whether a segment is among those, as long as the first, and for the same members or peer. */
__global int goes_with(__u64 among, __u32 first_index, __u32 index)
{
	const struct segment *first = segment_at(first_index);
	const struct segment *segment = segment_at(index);

	if (!first || !segment || !(among >> index % WEIR_MAX_BATCH & 1) ||
	    segment->to_members != first->to_members || segment->receivers != first->receivers ||
	    segment->length != first->length)
		return false;
	if (segment->to_members)
		return header_in(segment)->job == header_in(first)->job;
	return segment->path.peer.port == first->path.peer.port &&
	       same_addr(&segment->path.peer.addr, &first->path.peer.addr);
}

/* Finds at most so many segments that go with the first, among those, and returns how many. */
__global int gather_alike(__u64 among, __u32 first_index, __u32 most, __u64 *chosen)
{
	__u32 count = 0;

	if (!chosen)
		return 0;
	*chosen = 0;
	for (__u32 i = 0; i < WEIR_MAX_BATCH && among >> i; i++) {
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
		return segment->path.is_local || is_in_memory(segment->path.ifindex);
	for (__u32 seat = 0; job && seat < WEIR_MAX_RANKS; seat++)
		if (job->seat_ifindex[seat] && !is_in_memory(job->seat_ifindex[seat]))
			return false;
	return true;
}

/*
 * Whether it is a retry, a poll or its answer. On a wire those go singly, so that they arrive even
 * if the device cuts batches wrongly. That keeps calls going, and lets samples.h show the fault.
 */
static __always_inline bool repairs_loss(const struct segment *segment)
{
	const __u8 kind = header_in(segment)->prefix.kind;

	return !segment->to_members &&
	       (kind == WEIR_KIND_RESULT || kind == WEIR_KIND_POLL || kind == WEIR_KIND_STATUS);
}

static __always_inline __u64 local_receivers(const struct segment *segment)
{
	const struct weir_job *job = lookup(&weir_jobs, header_in(segment)->job);

	return job && segment->to_members ? job->local_seats & segment->receivers : 0;
}

/* How many headers go in one datagram. A box below takes only one, as it may be running XDP. */
static __always_inline __u32 row_length(const struct segment *segment)
{
	const struct weir_job *job = lookup(&weir_jobs, header_in(segment)->job);

	return job && job->shape != WEIR_SHAPE_TREE ? 1 + job->payload / WEIR_LINE : 1;
}

/* Sends a segment, and the later ones that go with it, as one batch if that is possible. */
__global int send_together(struct __sk_buff *skb, struct batch *batch, __u32 first_index)
{
	const struct segment *first = segment_at(first_index);
	__u32 room, length = 0, count;
	__u64 chosen = 0, seats;

	if (!batch || !first || !batch->tries ||
	    !((batch->unsent & ~batch->sent_locally) >> first_index % WEIR_MAX_BATCH & 1))
		return 0;
	batch->tries--;
	if (first->length != batch->stride)
		return 0;
	count = gather_alike(batch->unsent & ~batch->sent_locally, first_index, WEIR_MAX_BATCH,
			     &chosen);
	room = skb->len - payload_offset(&batch->frame);
	/* Replies without payloads are better sent singly than with duplicates. */
	if (count < 2 || (count * batch->stride < room && batch->stride == sizeof(struct weir_hdr)))
		return 0;
	if ((count * batch->stride < room || repairs_loss(first)) && !stays_in_memory(first)) {
		seats = local_receivers(first);
		if (!seats)
			return 0;
		batch->sent_locally |= chosen;
	} else {
		seats = first->receivers;
		batch->unsent &= ~chosen;
		batch->notices_due |= seats == ~0ULL ? 0 : chosen;
	}
	barrier_var(seats);
	/* This copies the batch out of its pages once, and not a piece for each segment. */
	if (bpf_skb_pull_data(skb, skb->len))
		return -1;
	for (__u32 i = 0; i < WEIR_MAX_BATCH && i < batch->produced; i++)
		if (chosen >> i & 1)
			length += store_segment(skb, batch, i, length);
	for (__u32 i = 0; i < WEIR_MAX_BATCH && length + i * batch->stride < room; i++)
		store_segment(skb, batch, first_index, length + i * batch->stride);
	batch->frame.shape.payload_len = length;
	COUNT(batches);
	if (!(batch->sent_locally & chosen))
		sample_batch(skb, payload_offset(&batch->frame) + batch->stride);
	return send_clones(skb, batch, first_index, seats);
}

/* Cuts a segment down to its header. */
__global int cut_to_notice(struct batch *batch, __u32 index, __u8 flags)
{
	struct segment *segment = segment_at(index);

	if (!batch || !segment)
		return 0;
	segment->length = sizeof(struct weir_hdr);
	((struct weir_hdr *)segment->words)->flags |= flags;
	return update_check(segment, &batch->frame);
}

/* Gives the packet a payload of that length, which ends a batch. Returns 0 or -1. */
static __always_inline int resize(struct __sk_buff *skb, struct batch *batch, __u32 length)
{
	batch->frame.shape.payload_len = length;
	length += payload_offset(&batch->frame);
	return (skb->len != length || skb->gso_size) && bpf_skb_change_tail(skb, length, 0) ? -1 :
											      0;
}

/* Sends the other members the headers of a segment and of those that go with it. */
__global int send_notices(struct __sk_buff *skb, struct batch *batch, __u32 first_index)
{
	struct segment *first = segment_at(first_index);
	__u32 count, length = 0;
	__u64 chosen = 0;

	if (!batch || !first)
		return -1;
	if (!(batch->notices_due >> first_index % WEIR_MAX_BATCH & 1))
		return 0;
	count = gather_alike(batch->notices_due, first_index, row_length(first), &chosen);
	batch->notices_due &= ~chosen;
	if (resize(skb, batch, count * WEIR_LINE))
		return -1;
	for (__u32 i = 0; i < WEIR_MAX_BATCH; i++) {
		if (!(chosen >> i & 1))
			continue;
		cut_to_notice(batch, i, count > 1 ? WEIR_FLAG_PACKED : 0);
		length += store_segment(skb, batch, i, length);
	}
	if (!batch->deferred) /* then there was no batch, and this is one header */
		batch->frame.shape.payload_sum = sum_lines(first, &batch->frame);
	return send_clones(skb, batch, first_index, ~first->receivers);
}

/* Sends a segment by itself, unless it has gone in a batch. Returns 0 or -1. */
__global int send_alone(struct __sk_buff *skb, struct batch *batch, __u32 index)
{
	struct segment *segment = segment_at(index);
	__u64 bit = 1ULL << index % WEIR_MAX_BATCH;

	if (!batch || !segment)
		return -1;
	if (!(batch->unsent & bit))
		return 0;
	batch->unsent &= ~bit;
	batch->notices_due |= segment->receivers == ~0ULL ? 0 : bit;
	if (resize(skb, batch, segment->length) || !store_segment(skb, batch, index, 0))
		return -1;
	if (!batch->deferred)
		batch->frame.shape.payload_sum = sum_lines(segment, &batch->frame);
	return send_clones(skb, batch, index,
			   segment->receivers &
				   ~(batch->sent_locally & bit ? local_receivers(segment) : 0));
}

/*
 * Batches go first, since sending a packet alone ends the batch. Returns 0 or -1. The functions
 * called test which segments are theirs: Linux 6.1 would follow each mix of skipped ones here.
 */
__global int send_segments(struct __sk_buff *skb, struct batch *batch)
{
	if (!batch)
		return -1;
	batch->frame.shape.checksummed = true;
	/* A batch that ends in a shorter packet would end in a part of a duplicate. */
	if (skb->gso_size && batch->deferred &&
	    (skb->len - payload_offset(&batch->frame)) % batch->stride == 0)
		batch->tries = BATCH_TRIES;
	for (__u32 i = 0; i < WEIR_MAX_BATCH && batch->unsent >> i; i++)
		if (send_together(skb, batch, i))
			return -1;
	for (__u32 i = 0; i < WEIR_MAX_BATCH && (batch->unsent | batch->notices_due) >> i; i++)
		if (send_alone(skb, batch, i) || send_notices(skb, batch, i))
			return -1;
	return 0;
}
