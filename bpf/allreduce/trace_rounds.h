/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Describing an aggregation packet, and what became of it, for 'weir trace': see bpf/trace.h. */
#pragma once

#include "allreduce/uplink.h"
#include "net/tracer.h"

/* Gives the job that the packet names, and the rank only if it came from that member's address. */
static __always_inline void describe_header(struct weir_draft *draft, const struct weir_hdr *hdr)
{
	const __u32 *below = lookup(&weir_uplinks, hdr->epoch);
	struct weir_traced_round *round = &draft->event.round;
	const struct weir_member *member;
	const struct weir_job *job;

	round->kind = hdr->prefix.kind;
	round->slot = hdr->slot;
	round->seq = hdr->seq;
	if (hdr->prefix.kind == WEIR_KIND_OPEN)
		round->call = hdr->meta.opening.call;
	draft->job = below ? *below : hdr->job;
	job = lookup(&weir_jobs, draft->job);
	if (job)
		copy_name(draft->event.name, job->name, WEIR_NAME_LEN);
	member = lookup(&weir_members, member_index(draft->job, hdr->seat % WEIR_MAX_RANKS));
	if (member && member->path.peer.port == draft->event.from.port &&
	    same_addr(&member->path.peer.addr, &draft->event.from.addr))
		round->rank = member->rank;
}

static __always_inline void describe_aggregation(struct weir_draft *draft, struct bytes bytes,
						 __u32 offset, __u32 length)
{
	const struct weir_hdr *hdr = bytes_at(bytes, offset, sizeof(*hdr));
	const char *name;

	draft->event.subject = WEIR_SUBJECT_JOB;
	draft->event.round.rank = WEIR_NO_RANK;
	if (!hdr || length < sizeof(*hdr) || hdr->prefix.magic != WEIR_MAGIC ||
	    hdr->prefix.version != WEIR_WIRE_VERSION)
		return;
	if (hdr->prefix.kind != WEIR_KIND_JOIN && hdr->prefix.kind != WEIR_KIND_ANSWER) {
		describe_header(draft, hdr);
		return;
	}
	draft->event.round.kind = hdr->prefix.kind;
	name = bytes_at(bytes, offset + offsetof(struct weir_join, job_name), WEIR_NAME_LEN);
	if (name)
		copy_name(draft->event.name, name, WEIR_NAME_LEN);
}

static __always_inline void trace_result(struct weir_draft *draft, const struct weir_hdr *hdr)
{
	const struct weir_job *job = lookup(&weir_jobs, draft->job);
	struct weir_traced_round *round = &draft->event.round;

	if (!hdr || !job || round->slot != WEIR_OPENING_SLOT) {
		emit(&draft->event, WEIR_TRACE_RESULT);
		return;
	}
	round->call = hdr->meta.opening.call;
	round->conflict = hdr->flags & WEIR_FLAG_CONFLICT;
	round->late = late_ranks(job, hdr);
	emit(&draft->event, round->late ? WEIR_TRACE_QUORUM : WEIR_TRACE_CALL);
}

static __always_inline void trace_round(const struct weir_hdr *hdr, struct weir_draft *draft,
					const struct weir_counters *counters)
{
	if (MOVED(contributions, draft) && draft->event.round.kind == WEIR_KIND_OPEN)
		emit(&draft->event, WEIR_TRACE_OPEN);
	if (MOVED(results, draft))
		trace_result(draft, hdr);
	else if (MOVED(retries, draft))
		emit(&draft->event, WEIR_TRACE_RETRY);
	else if (MOVED(partials, draft))
		emit(&draft->event, WEIR_TRACE_PARTIAL);
}
