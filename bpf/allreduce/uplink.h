/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A box as a member of its parent's job, in a tree. The packet that fills a round here goes up with
 * the partial sum, and the round stays open until the parent's result replaces that sum. Slots and
 * rounds have the same numbers at every level. The box keeps no timer: it passes on its members'
 * polls and repeats as its own, and those repair a loss above it.
 *
 * To its parent a box is a member like any other. It sends values only if some member sent any,
 * and names its own seat in a direction only if some member named its own.
 */
#pragma once

#include "allreduce/quorum.h"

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

/*
 * The packet's round, without the lock. Its length and audience stay as they are from when it is
 * gathered until no member needs it, and what is sent on their strength is checked again.
 */
static __always_inline const struct weir_buffer *peek_at_round(const struct weir_job *job,
							       const struct weir_hdr *hdr)
{
	const struct weir_slot *slot = lookup(&weir_slots, weir_slot_index(job, hdr->slot));

	if (!slot)
		return NULL;
	return hdr->seq & 1 ? &slot->buffers[1] : &slot->buffers[0];
}

static __always_inline enum slot_outcome explain_closed(const struct weir_slot *slot,
							const struct weir_hdr *hdr)
{
	return is_last_result(slot, hdr) ? SLOT_DUPLICATE : SLOT_STALE;
}

/* A direction leaves no room for flags, so an ECN mark then slows only the members here. */
static __always_inline __u8 route_up(const struct weir_buffer *buffer, __u8 seat)
{
	if (!buffer->route || (buffer->flags & WEIR_FLAG_CONFLICT))
		return buffer->flags;
	return buffer->route | (seat ^ (buffer->audience == audience_elsewhere(buffer->route)));
}

static __always_inline enum slot_outcome read_partial_locked(const struct slot_access *at,
							     __u16 length, __u8 seat)
{
	const struct weir_slot *slot = at->slot;
	struct weir_hdr *hdr = at->hdr;
	const struct weir_buffer *buffer = &slot->buffers[hdr->seq & 1];

	if (!is_open_round(slot, hdr) || !all_have_spoken(slot))
		return explain_closed(slot, hdr);
	if (!is_gathered(slot) && !(has_started(slot) && is_quorum_call(buffer->flags))) {
		hdr->route = WEIR_FLAG_STANDBY;
		return SLOT_GATHERED;
	}
	/* With no values, it goes at the packet's length, which may be padded to fetch a result. */
	if (length != buffer->length && !(buffer->flags & WEIR_FLAG_CONFLICT) &&
	    !(is_empty(buffer) && hdr->prefix.kind == WEIR_KIND_DATA))
		return length == sizeof(*hdr) ? SLOT_TOO_SHORT : SLOT_MISMATCH;
	copy_header_out(buffer, hdr);
	hdr->lanes = buffer->lanes;
	hdr->terms = buffer->terms;
	hdr->route = route_up(buffer, seat) | (is_gathered(slot) ? 0 : WEIR_FLAG_STANDBY);
	copy_payload_out(buffer, at);
	return SLOT_GATHERED;
}

/*
 * Puts its round's partial sum into the packet, or under a quorum the ranks that have arrived so
 * far. seat is the box's at its parent. Returns SLOT_GATHERED, or why not.
 */
__global int slot_read_partial(packet_t *ctx, const struct frame *frame, __u32 index, __u32 seat)
{
	enum slot_outcome outcome;
	struct slot_access at;

	if (!find_sums(ctx, frame, index, &at))
		return SLOT_STALE;
	bpf_spin_lock(&at.slot->lock);
	outcome = read_partial_locked(&at, frame->shape.payload_len, seat);
	bpf_spin_unlock(&at.slot->lock);
	return outcome;
}

/* The parent sends a header alone if no rank here gets values, or if they came from here. */
static __always_inline bool fits_round(const struct weir_buffer *buffer, __u16 length)
{
	return length == buffer->length || is_empty(buffer) ||
	       (length == sizeof(struct weir_hdr) &&
		(buffer->route == WEIR_ROUTE_FROM || buffer->audience == WEIR_ROUTE_NONE));
}

static __always_inline enum slot_outcome store_locked(const struct slot_access *at, __u16 length)
{
	struct weir_slot *slot = at->slot;
	struct weir_hdr *hdr = at->hdr;
	struct weir_buffer *buffer = &slot->buffers[hdr->seq & 1];

	if (!is_open_round(slot, hdr) ||
	    !(hdr->flags & WEIR_FLAG_QUORUM ? all_have_spoken(slot) : is_gathered(slot)))
		return explain_closed(slot, hdr);
	/* These need not be of the call that the ranks here made, if they made any. */
	if (hdr->flags & (WEIR_FLAG_QUORUM | WEIR_FLAG_CONFLICT)) {
		buffer->route = buffer->audience = WEIR_ROUTE_ALL;
		buffer->length = length;
	}
	if (!fits_round(buffer, length))
		return SLOT_MISMATCH;
	if (buffer->route)
		hdr->flags |= buffer->flags & WEIR_FLAG_MARKED;
	if (length > buffer->length)
		buffer->length = length;
	buffer->flags = hdr->flags;
	hdr->audience = buffer->audience;
	copy_meta(buffer->meta, hdr->meta.words);
	complete_round(slot, buffer);
	if (length < buffer->length && (weir_receivers(buffer->audience) & slot->contributors)) {
		hdr->route = buffer->route;
		return SLOT_TOO_SHORT;
	}
	buffer->undelivered = false;
	combine_payload(at, COMBINE_COPY, (struct lanes){});
	return SLOT_COMPLETED;
}

/*
 * Completes a round with the parent's result. Returns SLOT_COMPLETED, or why not. SLOT_TOO_SHORT
 * means that it is complete too, but that its values, which came from here, have yet to go out.
 */
__global int slot_store_result(packet_t *ctx, const struct frame *frame, __u32 index)
{
	enum slot_outcome outcome;
	struct slot_access at;

	if (!find_sums(ctx, frame, index, &at))
		return SLOT_STALE;
	at.hdr->flags |= frame->marked * WEIR_FLAG_MARKED;
	bpf_spin_lock(&at.slot->lock);
	outcome = store_locked(&at, frame->shape.payload_len);
	bpf_spin_unlock(&at.slot->lock);
	return outcome;
}
