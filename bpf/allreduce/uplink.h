/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A box as a member of its parent's job, in a tree. The packet that fills a round here goes up with
 * the partial sum, and the round stays open until the parent's result replaces that sum. Slots and
 * rounds have the same numbers at every level. The box keeps no timer: it passes on its members'
 * polls and repeats as its own, and those repair a loss above it.
 */
#pragma once

#include "allreduce/jobs.h"
#include "allreduce/slot.h"

/* From the epoch of a parent's run to the job here that is its member. */
MAP(weir_uplinks, HASH, __u32, __u32, WEIR_MAX_JOBS);

static __always_inline bool has_parent(const struct weir_job *job)
{
	return job->parent.port && job->state == WEIR_JOB_RUNNING;
}

/* Sends a member's packet on as the box's own. */
static __always_inline int send_up(packet_t *ctx, struct frame *frame, struct weir_hdr *hdr,
				   const struct weir_uplink *uplink)
{
	hdr->token = uplink->token;
	hdr->epoch = uplink->epoch;
	hdr->job = uplink->job;
	hdr->seat = uplink->seat;
	return send_along(ctx, frame, &uplink->path);
}

static __always_inline enum slot_outcome check_gathered(const struct weir_slot *slot,
							const struct weir_hdr *hdr, __u16 length,
							bool conflict)
{
	if (!is_open_round(slot, hdr) || !is_gathered(slot))
		return is_last_result(slot, hdr) ? SLOT_DUPLICATE : SLOT_STALE;
	return conflict || slot->buffers[hdr->seq & 1].length == length ? SLOT_GATHERED :
									  SLOT_MISMATCH;
}

/* Puts its round's partial sum into the packet. Returns SLOT_GATHERED, or why not. */
__global int slot_read_partial(packet_t *ctx, const struct frame *frame, __u32 index)
{
	const struct weir_buffer *buffer;
	enum slot_outcome outcome;
	struct slot_access at;

	if (!find_slot(ctx, frame, index, &at))
		return SLOT_STALE;
	buffer = &at.slot->buffers[at.hdr->seq & 1];
	bpf_spin_lock(&at.slot->lock);
	outcome = check_gathered(at.slot, at.hdr, frame->shape.payload_len,
				 buffer->flags & WEIR_FLAG_CONFLICT);
	if (outcome == SLOT_GATHERED)
		copy_out(buffer, at.hdr, at.end);
	bpf_spin_unlock(&at.slot->lock);
	return outcome;
}

/* Replaces a partial sum with the parent's result. Returns SLOT_COMPLETED, or why not. */
__global int slot_store_result(packet_t *ctx, const struct frame *frame, __u32 index)
{
	struct weir_buffer *buffer;
	enum slot_outcome outcome;
	struct slot_access at;

	if (!find_slot(ctx, frame, index, &at))
		return SLOT_STALE;
	buffer = &at.slot->buffers[at.hdr->seq & 1];
	at.hdr->flags |= frame->marked * WEIR_FLAG_MARKED;
	bpf_spin_lock(&at.slot->lock);
	outcome = check_gathered(at.slot, at.hdr, frame->shape.payload_len,
				 at.hdr->flags & WEIR_FLAG_CONFLICT);
	if (outcome == SLOT_GATHERED) {
		buffer->flags = at.hdr->flags;
		copy_meta(buffer->meta, at.hdr->meta.words);
		combine_payload(buffer, at.hdr, at.end, COMBINE_COPY, (struct lanes){});
		outcome = complete_round(at.slot, buffer);
		buffer->undelivered = false;
	}
	bpf_spin_unlock(&at.slot->lock);
	return outcome;
}
