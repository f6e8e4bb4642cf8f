// SPDX-License-Identifier: MIT
#include "lib/base/missing_ranks.h"

#include "common/error.h"
#include "common/ranks.h"
#include "common/util.h"

static struct ranks_text names_of(struct named_ranks named)
{
	return named.ranks ? ranks_text(named.ranks) : culprit_text(named.one);
}

void missing_ranks_read_status(struct missing_ranks *ranks, const struct weir_hdr *packet,
			       size_t length, unsigned int seat)
{
	const struct weir_status *status = &packet->meta.status;
	const struct weir_trail *trail = (const void *)(packet + 1);
	uint64_t missing = status->missing & ~RANK_BIT(seat);
	const uint64_t masks[WEIR_CAUSES] = { [WEIR_CAUSE_ABORTED] = status->aborted,
					      [WEIR_CAUSE_DEAD] = status->dead & missing,
					      [WEIR_CAUSE_LEFT] = status->left & missing,
					      [WEIR_CAUSE_MISSING] = missing };

	ranks->by_cause[WEIR_CAUSE_MISSING] = (struct named_ranks){ 0 };
	for (int cause = 0; cause < WEIR_CAUSES && !(packet->flags & WEIR_FLAG_READY); cause++)
		named_ranks_add(&ranks->by_cause[cause],
				length > sizeof(*packet) ?
					(struct named_ranks){ .one = trail->culprits[cause] } :
					(struct named_ranks){ .ranks = masks[cause] });
}

bool missing_ranks_is_final(const struct missing_ranks *ranks)
{
	return named_ranks_any(ranks->by_cause[WEIR_CAUSE_ABORTED]) ||
	       named_ranks_any(ranks->by_cause[WEIR_CAUSE_DEAD]) ||
	       named_ranks_any(ranks->by_cause[WEIR_CAUSE_LEFT]);
}

static int explain_departure(const struct missing_ranks *ranks, enum weir_cause cause,
			     const char *what)
{
	struct named_ranks gone = ranks->by_cause[cause];
	uint64_t others = ranks->by_cause[WEIR_CAUSE_MISSING].ranks & ~gone.ranks;

	if (!others)
		return fail(ECONNRESET, "%s %s", names_of(gone).text, what);
	return fail(ECONNRESET, "%s %s; also waiting for %s", names_of(gone).text, what,
		    ranks_text(others).text);
}

int missing_ranks_explain(const struct missing_ranks *ranks)
{
	if (named_ranks_any(ranks->by_cause[WEIR_CAUSE_ABORTED]))
		return fail(ECANCELED, "%s aborted the job",
			    names_of(ranks->by_cause[WEIR_CAUSE_ABORTED]).text);
	if (named_ranks_any(ranks->by_cause[WEIR_CAUSE_DEAD]))
		return explain_departure(ranks, WEIR_CAUSE_DEAD, "died or lost its connection");
	return explain_departure(ranks, WEIR_CAUSE_LEFT,
				 "closed the job without finishing this call");
}

int missing_ranks_timeout(struct named_ranks missing, uint64_t timeout_ns)
{
	/* Programs written for Gloo know a timeout by that word in the message. */
	return fail(ETIMEDOUT, "timeout after no progress for %llu ms, waiting for %s",
		    timeout_ns / NS_PER_MS, names_of(missing).text);
}
