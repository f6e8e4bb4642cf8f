/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Openings that may go ahead without the late ranks. Each rank that arrives is assigned those of
 * its partitions that no earlier one has, so that each partition counts once. A late rank must
 * still send an absence, which acknowledges the slot's last result and promises to take this
 * call's. So every member takes part in every round, as the two buffers in slot.h require.
 *
 * A quorum counts ranks, and a host or a box below has several. Such a member speaks once each of
 * its ranks has arrived or is absent. Until all have arrived it sends absences, each of which names
 * those that have so far, so a lost or a repeated one does no harm. Only a tree's root goes ahead.
 */
#pragma once

#include "allreduce/jobs.h"
#include "allreduce/slot.h"

struct quorum_rule {
	__u64 now_ns, deadline_ns;
	__u64 ranks; /* those that the packet's sender may speak for */
	__u32 quorum;
};

static __always_inline bool is_quorum_call(__u8 flags)
{
	return (flags & (WEIR_FLAG_QUORUM | WEIR_FLAG_CONFLICT)) == WEIR_FLAG_QUORUM;
}

/* Whether every member has arrived or sent an absence. */
static __always_inline bool all_have_spoken(const struct weir_slot *slot)
{
	return (slot->arrived | slot->standing) == slot->contributors;
}

/* Assigns those ranks their partitions. It has no branches, which the verifier would follow. */
static __always_inline void assign_partitions(struct weir_slot *slot, struct weir_buffer *buffer,
					      const struct slot_access *at, __u64 ranks)
{
	weir_word *line = (weir_word *)at->hdr;
	__u64 *words = at->words;

#pragma clang loop unroll(disable)
	for (int i = 0; i < WEIR_MAX_RANKS / WEIR_LINE_WORDS && next_line(&line, at->end); i++) {
#pragma unroll
		for (int w = 0; w < WEIR_LINE_WORDS; w++, ranks >>= 1) {
			__u64 among = -(ranks & 1), assigned;

			barrier_var(among);
			assigned = line[w] & ~slot->claimed & among;
			slot->claimed |= assigned;
			words[w] = (words[w] & ~among) | assigned;
			buffer->arrivals += among & 1;
		}
		words += WEIR_LINE_WORDS;
	}
}

/* Takes in the ranks that the packet names. Says whether it named any that were not known. */
static __always_inline bool add_arrivals(struct weir_buffer *buffer, const struct slot_access *at,
					 __u16 length, const struct quorum_rule *rule)
{
	struct weir_opening *opening = &((union weir_meta *)buffer->meta)->opening;
	__u64 ranks = at->hdr->meta.opening.arrived & rule->ranks;

	if (has_started(at->slot)) {
		merge_header(buffer, at->hdr, length);
		ranks &= ~opening->arrived;
	} else {
		start_round(buffer, at->hdr);
		buffer->length = length;
		buffer->arrivals = 0;
		at->slot->due_ns = rule->now_ns + rule->deadline_ns;
	}
	if (!is_quorum_call(buffer->flags))
		return false;
	opening->arrived = (buffer->arrivals ? opening->arrived : 0) | ranks;
	assign_partitions(at->slot, buffer, at, ranks);
	return ranks;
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

	return has_started(slot) && all_have_spoken(slot) && is_quorum_call(buffer->flags) &&
	       buffer->arrivals >= rule->quorum &&
	       (rule->now_ns >= slot->due_ns ||
		slot->claimed == ~0ULL >> (WEIR_MAX_RANKS - partitions) % WEIR_MAX_RANKS);
}

/* An absence is too long or too short to carry up the opening of a call that waits for all. */
static __always_inline bool goes_up(const struct weir_slot *slot, const struct weir_buffer *buffer)
{
	return all_have_spoken(slot) && (!is_gathered(slot) || (buffer->flags & WEIR_FLAG_QUORUM));
}

static __always_inline enum slot_outcome
add_to_quorum_locked(const struct slot_access *at, __u16 length, const struct quorum_rule *rule)
{
	struct weir_slot *slot = at->slot;
	struct weir_buffer *buffer = &slot->buffers[at->hdr->seq & 1];
	const __u64 bit = seat_bit(at->hdr->seat);
	const bool is_absence = at->hdr->route & WEIR_FLAG_STANDBY;
	bool added = false;

	if (!is_open_round(slot, at->hdr))
		return is_last_result(slot, at->hdr) ? SLOT_DONE_BEFORE : SLOT_STALE;
	if (!(slot->arrived & bit) && (at->hdr->route & WEIR_FLAG_QUORUM))
		added = add_arrivals(buffer, at, length, rule) || !is_absence;
	if (is_absence)
		slot->standing |= bit;
	else
		slot->arrived |= bit;
	if (slot->has_parent) {
		if (goes_up(slot, buffer))
			return added ? SLOT_GATHERED : SLOT_GATHERED_BEFORE;
	} else if ((added || is_absence) &&
		   (is_gathered(slot) || may_go_ahead(slot, buffer, rule))) {
		return complete_round(slot, buffer);
	}
	if (added)
		return SLOT_ADDED;
	return is_absence ? SLOT_NOTED : SLOT_DUPLICATE;
}

/*
 * As slot_add(), for an opening with a quorum or for an absence. XDP has no timer, so the first
 * rank to arrive also sends an absence at the deadline, for this function to find it past.
 */
__global int slot_add_to_quorum(packet_t *ctx, const struct frame *frame, __u32 index, __u64 ranks,
				const struct weir_job *job)
{
	struct quorum_rule rule = { .now_ns = bpf_ktime_get_ns(), .ranks = ranks };
	enum slot_outcome outcome;
	struct slot_access at;

	if (!job || !find_slot(ctx, frame, index, &at))
		return SLOT_STALE;
	rule.deadline_ns = job->deadline_us * 1000ULL;
	rule.quorum = job->quorum;
	bpf_spin_lock(&at.slot->lock);
	outcome = add_to_quorum_locked(&at, frame->shape.payload_len, &rule);
	bpf_spin_unlock(&at.slot->lock);
	return outcome;
}

/* The ranks that this result's call goes ahead without. */
static __always_inline __u64 late_ranks(const struct weir_job *job, const struct weir_hdr *hdr)
{
	if (!is_quorum_call(hdr->flags))
		return 0;
	return ~0ULL >> (WEIR_MAX_RANKS - job->size) % WEIR_MAX_RANKS & ~hdr->meta.opening.arrived;
}

__global int count_late(__u32 job, __u64 late)
{
	struct weir_job_counters *counts = lookup(&weir_job_counts, job);

	for (__u32 rank = 0; counts && rank < WEIR_MAX_RANKS; rank++)
		counts->late[rank] += late >> rank & 1;
	return 0;
}
