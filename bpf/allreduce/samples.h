/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Finding out whether results arrive. Nothing acknowledges a result, but a member that lacks one
 * polls, hears that it is ready, and fetches it again. That retry leaves as a single packet by the
 * way it came, which asks the least of a device. So some results are noted as samples, with the way
 * that they left. Each interface counts the samples that were sent there, and those that were then
 * fetched. Only members' packets get this far, so no stranger can add to either count.
 */
#pragma once

#include "allreduce/entry.h"
#include "allreduce/jobs.h"
#include "net/evidence.h"

/* For each slot of the pool, its latest. Races here cost no more than a miscounted sample. */
MAP(weir_samples, ARRAY, __u32, struct weir_sample, WEIR_MAX_SLOTS);

/* One in so many broadcasts is a sample. Every batch has one. */
#define BROADCASTS_PER_SAMPLE 8

/* Under a quorum a late rank fetches results that were never lost. */
static __always_inline bool is_first_result_for_all(const struct weir_hdr *hdr)
{
	return hdr->prefix.kind == WEIR_KIND_RESULT && hdr->audience == WEIR_ROUTE_ALL &&
	       !(hdr->flags & (WEIR_FLAG_READY | WEIR_FLAG_QUORUM));
}

static __always_inline void take_sample(const struct weir_hdr *hdr, const enum weir_way way)
{
	const struct weir_job *job = lookup(&weir_jobs, hdr->job);
	struct weir_sample *sample;

	if (!job || !is_first_result_for_all(hdr))
		return;
	sample = lookup(&weir_samples, weir_slot_index(job, hdr->slot));
	if (!sample)
		return;
	*sample = (struct weir_sample){ .epoch = hdr->epoch, .seq = hdr->seq, .way = way };
	for (__u32 seat = 0; seat < WEIR_MAX_RANKS && job->members >> seat; seat++) {
		struct weir_evidence *evidence = evidence_for(job->seat_ifindex[seat]);

		if (evidence)
			evidence->sampled[way]++;
	}
}

/* Takes the packet at that offset: a batch's second, since a wrong cut may spare the first. */
__global int sample_batch(struct __sk_buff *skb, __u32 offset)
{
	struct weir_hdr hdr;

	if (!bpf_skb_load_bytes(skb, offset, &hdr, sizeof(hdr)))
		take_sample(&hdr, WEIR_WAY_BATCH);
	return 0;
}

/*
 * Takes any packet that goes to one member. A sample counts as fetched once for each member, and
 * only after both a poll and a retry. A poll alone may have crossed the result on its way, and a
 * retry alone may answer a packet that the network has duplicated.
 */
__global int note_answer(packet_t *ctx, const struct frame *frame, __u32 ifindex)
{
	const struct weir_hdr *hdr = header_of(ctx, frame);
	const struct weir_job *job;
	struct weir_evidence *evidence;
	struct weir_sample *sample;

	if (!hdr || !(hdr->flags & WEIR_FLAG_READY))
		return 0;
	job = lookup(&weir_jobs, hdr->job);
	sample = job ? lookup(&weir_samples, weir_slot_index(job, hdr->slot)) : NULL;
	if (!sample || sample->epoch != hdr->epoch || sample->seq != hdr->seq)
		return 0;
	if (hdr->prefix.kind == WEIR_KIND_STATUS) {
		sample->awaited += !(sample->polled >> hdr->seat % WEIR_MAX_RANKS & 1);
		sample->polled |= 1ULL << hdr->seat % WEIR_MAX_RANKS;
		return 0;
	}
	evidence = evidence_for(ifindex);
	if (hdr->prefix.kind != WEIR_KIND_RESULT || !sample->awaited || !evidence)
		return 0;
	sample->awaited--;
	evidence->fetched[sample->way % WEIR_WAYS]++;
	return 0;
}
