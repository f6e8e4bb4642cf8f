/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Openings that may go ahead without the late ranks. Each rank that arrives is assigned those of
 * its partitions that no earlier one has, so that each partition counts once. A late rank must
 * still send an absence, which acknowledges the slot's last result and promises to take this
 * call's. So every member takes part in every round, as the two buffers in slot.h require.
 */
#pragma once

#include "allreduce/jobs.h"
#include "allreduce/slot.h"

struct quorum_rule {
	__u64 now_ns, deadline_ns;
	__u32 quorum;
};

static __always_inline void add_arrival(struct weir_slot *slot, struct weir_buffer *buffer,
					struct weir_hdr *hdr, __u16 length,
					const struct quorum_rule *rule)
{
	__u64 assigned = hdr->meta.opening.held & ~slot->claimed;

	if (slot->arrived) {
		merge_header(buffer, hdr, length);
		buffer->arrivals++;
	} else {
		start_round(buffer, hdr);
		buffer->length = length;
		buffer->arrivals = 1;
		slot->due_ns = rule->now_ns + rule->deadline_ns;
	}
	slot->arrived |= seat_bit(hdr->seat);
	if ((buffer->flags & (WEIR_FLAG_QUORUM | WEIR_FLAG_CONFLICT)) != WEIR_FLAG_QUORUM)
		return;
	slot->claimed |= assigned;
	buffer->words[hdr->seat % WEIR_MAX_RANKS] = assigned;
	((union weir_meta *)buffer->meta)->opening.arrived = slot->arrived;
}

/*
 * The deadline need not be waited for once every partition is assigned, since a late rank could add
 * nothing. After a conflict the round waits for all, so that all report it.
 */
static __always_inline bool may_go_ahead(const struct weir_slot *slot,
					 const struct weir_buffer *buffer,
					 const struct quorum_rule *rule)
{
	__u32 partitions = ((const union weir_meta *)buffer->meta)->opening.call.partitions;

	return slot->arrived && (slot->arrived | slot->standing) == slot->contributors &&
	       (buffer->flags & (WEIR_FLAG_QUORUM | WEIR_FLAG_CONFLICT)) == WEIR_FLAG_QUORUM &&
	       buffer->arrivals >= rule->quorum &&
	       (rule->now_ns >= slot->due_ns ||
		slot->claimed == ~0ULL >> (WEIR_MAX_RANKS - partitions) % WEIR_MAX_RANKS);
}

static __always_inline enum slot_outcome add_to_quorum_locked(struct weir_slot *slot,
							      struct weir_hdr *hdr, __u16 length,
							      const struct quorum_rule *rule)
{
	struct weir_buffer *buffer = &slot->buffers[hdr->seq & 1];
	bool is_absence = hdr->route & WEIR_FLAG_STANDBY;

	if (!is_open_round(slot, hdr))
		return is_last_result(slot, hdr) ? SLOT_DONE_BEFORE : SLOT_STALE;
	if (is_absence)
		slot->standing |= seat_bit(hdr->seat);
	else if (slot->arrived & seat_bit(hdr->seat))
		return SLOT_DUPLICATE;
	else
		add_arrival(slot, buffer, hdr, length, rule);
	if (is_gathered(slot) || may_go_ahead(slot, buffer, rule))
		return complete_round(slot, buffer);
	return is_absence ? SLOT_NOTED : SLOT_ADDED;
}

/*
 * As slot_add(), for an opening with a quorum or for an absence. XDP has no timer, so the first
 * rank to arrive also sends an absence at the deadline, for this function to find it past.
 */
__global int slot_add_to_quorum(packet_t *ctx, const struct frame *frame, __u32 index, __u32 quorum,
				__u32 deadline_us)
{
	const struct quorum_rule rule = { bpf_ktime_get_ns(), deadline_us * 1000ULL, quorum };
	enum slot_outcome outcome;
	struct slot_access at;

	if (!find_slot(ctx, frame, index, &at))
		return SLOT_STALE;
	bpf_spin_lock(&at.slot->lock);
	outcome = add_to_quorum_locked(at.slot, at.hdr, frame->shape.payload_len, &rule);
	bpf_spin_unlock(&at.slot->lock);
	return outcome;
}

__global int count_late(__u32 job, __u64 late)
{
	struct weir_job_counters *counts = lookup(&weir_job_counts, job);

	for (__u32 rank = 0; counts && rank < WEIR_MAX_RANKS; rank++)
		counts->late[rank] += late >> rank & 1;
	return 0;
}
