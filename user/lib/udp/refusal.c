// SPDX-License-Identifier: MIT
#include "lib/udp/refusal.h"

#include <stdio.h>

#include "common/address.h"
#include "common/error.h"
#include "common/ranks.h"

#define SAME_LIST "all ranks must list as many boxes, in the same order"

/* Names the ranks in the mask, or only counts them if some are beyond its 64 bits. */
static struct ranks_text who(uint64_t mask, unsigned int count)
{
	struct ranks_text out = ranks_text(mask);

	if (count > (unsigned int)__builtin_popcountll(mask))
		snprintf(out.text, sizeof(out.text), "%u rank%s", count, count > 1 ? "s" : "");
	return out;
}

static int explain_wait(const struct weir_join *request, const struct weir_join *answer,
			unsigned int waited_ms)
{
	uint64_t absent = all_ranks(request->size) & ~answer->present & ~request->share.low;

	if (answer->joined >= request->size)
		return fail(ETIMEDOUT, "after %u ms all ranks have joined, but not all are ready",
			    waited_ms);
	/* Ranks whose lists start differently wait at different boxes, and none can tell. */
	return fail(ETIMEDOUT, "still waiting after %u ms for %s%s", waited_ms,
		    who(absent, request->size > WEIR_MAX_RANKS ? request->size - answer->joined : 0)
			    .text,
		    request->stripes > 1 ? "; " SAME_LIST : "");
}

static int explain_busy(const struct weir_join *answer, const char *holders)
{
	if (answer->silent_ms)
		return fail(
			EBUSY,
			"it is already running, held open by %s, though the one at %s has been stopped or cut off for %u ms; end those processes, or use another job name",
			holders, addr_text(&answer->host).text, answer->silent_ms);
	return fail(
		EBUSY,
		"it is already running, held open by %s, with one at %s; end those processes, or use another job name",
		holders, addr_text(&answer->host).text);
}

static int explain_refusal(const struct weir_join *request, const struct weir_join *answer,
			   enum weir_answer why)
{
	const struct ranks_text others = who(answer->present, answer->joined);

	switch (why) {
	case WEIR_ANSWER_BAD_VERSION:
		return fail(EPROTO, "it speaks wire format %u, and this libweir %u",
			    answer->prefix.version, WEIR_WIRE_VERSION);
	case WEIR_ANSWER_NO_JOB:
		if (strchr(request->job_name, WEIR_TENANT_MARK))
			return fail(ENOENT,
				    "it has no such tenant; add one there with 'weir tenant add'");
		return fail(ENOENT, "it has no such job; add one there with 'weir job add'");
	case WEIR_ANSWER_BAD_KEY:
		return fail(EACCES, "the key is wrong");
	case WEIR_ANSWER_TOO_LARGE:
		return fail(EINVAL, "size %u is above the job's limit of %u ranks", request->size,
			    answer->size);
	case WEIR_ANSWER_NO_ROOM:
		return fail(
			ENOSPC,
			"it has no room for another %s; close some that are open, or delete a job",
			request->subset ? "subset" :
			answer->rivals	? "launch" :
					  "running job");
	case WEIR_ANSWER_CROWDED:
		return fail(
			ENOSPC,
			"all its slots are held by calls that have not ended; 'weir job list' there shows whose");
	case WEIR_ANSWER_OVER_QUOTA:
		return fail(
			ENOSPC,
			"the tenant has all the jobs or slots of its quota; close some that are open, or see 'weir tenant list' there");
	case WEIR_ANSWER_BAD_NAME:
		return fail(
			EINVAL,
			"after the tenant's name and '/', a job's takes letters, digits, '.', '_' and '-', starting with a letter or a digit");
	case WEIR_ANSWER_NO_SEAT:
		return fail(
			ENOSPC,
			"it already has %d hosts or boxes in this job, which is the most; build a tree with 'weir job add --parent'",
			WEIR_MAX_RANKS);
	case WEIR_ANSWER_NO_PATH:
		return fail(
			ENETUNREACH,
			"its route to this host is through no attached interface; see 'weir doctor' here and there");
	case WEIR_ANSWER_UNRESOLVED:
		return fail(
			EHOSTUNREACH,
			"it cannot find its next hop to this host; see 'ip neigh' there, and 'weir doctor'");
	case WEIR_ANSWER_NO_PARENT:
		return fail(
			ETIMEDOUT,
			"it does not answer; check that 'weir serve' runs there, and that the box below reaches it through an attached interface, as 'weir doctor' on each does");
	case WEIR_ANSWER_CIRCLE:
		return fail(
			ELOOP,
			"the job's parents go round in a circle; add it at the root without --parent");
	case WEIR_ANSWER_OTHER_FAMILY:
		if (!answer->joined)
			return fail(EAFNOSUPPORT,
				    "its parent has the other IP version; all must use one");
		return fail(EAFNOSUPPORT, "%s joined over the other IP version; all must use one",
			    others.text);
	case WEIR_ANSWER_OTHER_SIZE:
		return fail(EINVAL, "this rank gave size %u, but %s gave size %u", request->size,
			    others.text, answer->size);
	case WEIR_ANSWER_OTHER_STRIPE:
		return fail(EINVAL, "%s gave it another place in WEIR_ADDR; " SAME_LIST,
			    others.text);
	case WEIR_ANSWER_RANK_TAKEN:
		if (!answer->present)
			return fail(EBUSY, "two workers have joined as the same rank");
		return fail(EBUSY, "another worker has already joined as %s",
			    ranks_text(answer->present).text);
	case WEIR_ANSWER_BUSY:
		return explain_busy(answer, others.text);
	case WEIR_ANSWER_RANK_GONE:
		return fail(ECONNRESET, "%s of the whole job died, lost its connection or closed",
			    ranks_text(answer->present).text);
	case WEIR_ANSWER_DESERTED:
		return fail(EBUSY,
			    "%s gave up while another run held the job; start all ranks again",
			    ranks_text(answer->present).text);
	case WEIR_ANSWER_CLASH:
		return fail(
			EBUSY,
			"two workers have joined as %s, and nothing tells their launches apart, so all fail; end any worker that is left from an earlier launch, or give each launch its own WEIR_LAUNCH",
			answer->present ? ranks_text(answer->present).text : "the same rank");
	default:
		return fail(EPROTO, "it gave an answer that this libweir does not know (%u)", why);
	}
}

/* Other launches of the job may be the missing ranks under another name, or have taken the room. */
static int mention_rivals(int err, const struct weir_join *answer)
{
	if (!answer->rivals || (err != -ETIMEDOUT && err != -ENOSPC))
		return err;
	return fail(
		-err,
		"%s; %u other launch%s of the job %s gathering too, and if those ranks belong to this one, give all the same WEIR_LAUNCH",
		last_error(), answer->rivals, answer->rivals > 1 ? "es" : "",
		answer->rivals > 1 ? "are" : "is");
}

int refusal_explain(const struct weir_join *request, const struct weir_join *answer,
		    unsigned int waited_ms, int network_errno)
{
	int err;

	if (!answer->answer)
		return fail(
			ETIMEDOUT,
			"no answer in %u ms%s%s; is 'weir serve' running there? 'weir doctor' checks the way",
			waited_ms, network_errno ? ": " : "",
			network_errno ? strerror(network_errno) : "");
	if (answer->answer == WEIR_ANSWER_CHALLENGE)
		return fail(ETIMEDOUT, "it stopped answering after its challenge");
	if (answer->answer != WEIR_ANSWER_ADMITTED)
		return mention_rivals(explain_refusal(request, answer, answer->answer), answer);
	if (!answer->upstream)
		return mention_rivals(explain_wait(request, answer, waited_ms), answer);
	err = explain_refusal(request, answer, answer->upstream);
	/* These concern the whole job, at whichever box they were found. */
	if (answer->upstream == WEIR_ANSWER_BUSY || answer->upstream == WEIR_ANSWER_CLASH ||
	    answer->upstream == WEIR_ANSWER_DESERTED)
		return err;
	return fail(-err, "at a box above it: %s", last_error());
}

int refusal_explain_for_hosts(const struct weir_join *request, const struct weir_join *answer,
			      unsigned int waited_ms, int network_errno)
{
	int err;

	if (!answer->answer)
		return fail(
			ETIMEDOUT,
			"the host of MASTER_ADDR has no box that answers, after %u ms%s%s; start each host's command under 'weir run', or set WEIR_JOIN_TIMEOUT if that host starts later",
			waited_ms, network_errno ? ": " : "",
			network_errno ? strerror(network_errno) : "");
	if (answer->answer == WEIR_ANSWER_BAD_KEY)
		return fail(EACCES,
			    "the host of MASTER_ADDR has another key; give all hosts the same");
	if (answer->answer == WEIR_ANSWER_NO_SEAT)
		return fail(
			ENOSPC,
			"at most %d hosts can aggregate, or %d ranks with WEIR_SHM=0; more need a tree of boxes, and no 'weir run'",
			WEIR_MAX_RANKS, WEIR_MAX_RANKS);
	err = refusal_explain(request, answer, waited_ms, network_errno);
	if (err != -ETIMEDOUT || answer->answer != WEIR_ANSWER_ADMITTED)
		return err;
	return fail(
		ETIMEDOUT,
		"%s; each host, of at most %d, needs 'weir run', the same key and a route to MASTER_ADDR, and hosts that start later need a longer WEIR_JOIN_TIMEOUT",
		last_error(), WEIR_MAX_RANKS);
}

int refusal_explain_absence(const struct weir_addr *host, __u8 traits)
{
	if (traits & WEIR_TRAIT_NO_BOX)
		return fail(
			ENETUNREACH,
			"the host %s has no box for this job; start each host's command under 'weir run', as root and with the same key",
			addr_text(host).text);
	if (traits & WEIR_TRAIT_HOSTS_ADD)
		return fail(
			ENETUNREACH,
			"the host %s adds a share, as under 'weir run', and this one does not; start each host's command under it, or none",
			addr_text(host).text);
	return fail(EACCES, "the host %s has another key; give all hosts the same",
		    addr_text(host).text);
}
