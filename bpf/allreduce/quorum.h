/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * An opening that may go ahead without some ranks. Each rank that arrives is granted those of its
 * partitions that nobody has claimed. The others must still stand by: that acknowledges the slot's
 * last result, and promises to take this call's, so the slot engine's rule holds as in any round.
 */
#pragma once

#include "allreduce/jobs.h"
#include "allreduce/slot.h"

struct terms {
	__u64 now_ns, deadline_ns;
	__u32 quorum;
};

static __always_inline void enlist(struct weir_slot *slot, struct weir_buffer *buffer,
				   struct weir_hdr *hdr, __u16 length, const struct terms *terms)
{
	__u64 grant = hdr->meta.opening.held & ~slot->claimed;

	if (slot->arrived) {
		join_round(buffer, hdr, length);
		buffer->arrivals++;
	} else {
		start_round(buffer, hdr);
		buffer->length = length;
		buffer->arrivals = 1;
		slot->due_ns = terms->now_ns + terms->deadline_ns;
	}
	slot->arrived |= seat_bit(hdr->seat);
	if ((buffer->flags & (WEIR_FLAG_QUORUM | WEIR_FLAG_CONFLICT)) != WEIR_FLAG_QUORUM)
		return;
	slot->claimed |= grant;
	buffer->words[hdr->seat % WEIR_MAX_RANKS] = grant;
	((union weir_meta *)buffer->meta)->opening.arrived = slot->arrived;
}

/* Once every partition is covered, nobody else could add anything. A conflict waits for all. */
static __always_inline bool may_go_ahead(const struct weir_slot *slot,
					 const struct weir_buffer *buffer,
					 const struct terms *terms)
{
	__u32 partitions = ((const union weir_meta *)buffer->meta)->opening.call.partitions;

	return slot->arrived && (slot->arrived | slot->standing) == slot->contributors &&
	       (buffer->flags & (WEIR_FLAG_QUORUM | WEIR_FLAG_CONFLICT)) == WEIR_FLAG_QUORUM &&
	       buffer->arrivals >= terms->quorum &&
	       (terms->now_ns >= slot->due_ns ||
		slot->claimed == ~0ULL >> (WEIR_MAX_RANKS - partitions) % WEIR_MAX_RANKS);
}

static __always_inline enum slot_outcome enlist_locked(struct weir_slot *slot, struct weir_hdr *hdr,
						       __u16 length, const struct terms *terms)
{
	struct weir_buffer *buffer = &slot->buffers[hdr->seq & 1];
	bool standby = hdr->route & WEIR_FLAG_STANDBY;

	if (!is_open_round(slot, hdr))
		return is_last_result(slot, hdr) ? SLOT_DONE_BEFORE : SLOT_STALE;
	if (standby)
		slot->standing |= seat_bit(hdr->seat);
	else if (slot->arrived & seat_bit(hdr->seat))
		return SLOT_DUPLICATE;
	else
		enlist(slot, buffer, hdr, length, terms);
	if (is_gathered(slot) || may_go_ahead(slot, buffer, terms))
		return complete_round(slot, buffer);
	return standby ? SLOT_NOTED : SLOT_ADDED;
}

/*
 * As slot_add(), for an opening with a quorum or a standby. XDP has no timer, so it is also a
 * standby that finds the deadline past.
 */
__global int slot_enlist(struct xdp_md *ctx, const struct frame *frame, __u32 index, __u32 quorum,
			 __u32 deadline_us)
{
	const struct terms terms = { bpf_ktime_get_ns(), deadline_us * 1000ULL, quorum };
	struct weir_slot *slot = lookup(&weir_slots, index);
	enum slot_outcome outcome;
	struct weir_hdr *hdr;

	hdr = frame ? header_of(ctx, frame) : NULL;
	if (!slot || !hdr)
		return SLOT_STALE;
	bpf_spin_lock(&slot->lock);
	outcome = enlist_locked(slot, hdr, frame->shape.payload_len, &terms);
	bpf_spin_unlock(&slot->lock);
	return outcome;
}

__global int count_late(__u32 job, __u64 late)
{
	struct weir_job_counters *counts = lookup(&weir_job_counts, job);

	for (__u32 rank = 0; counts && rank < WEIR_MAX_RANKS; rank++)
		counts->late[rank] += late >> rank & 1;
	return 0;
}
