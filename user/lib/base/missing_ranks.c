// SPDX-License-Identifier: MIT
#include "lib/base/missing_ranks.h"

#include "common/error.h"
#include "common/ranks.h"
#include "common/util.h"

static struct ranks_text suspects_text(struct suspects suspects)
{
	return suspects.ranks ? ranks_text(suspects.ranks) : culprit_text(suspects.one);
}

void missing_ranks_read_status(struct missing_ranks *blame, const struct weir_hdr *packet,
			       size_t length, unsigned int seat)
{
	const struct weir_status *status = &packet->meta.status;
	const struct weir_trail *trail = (const void *)(packet + 1);
	uint64_t missing = status->missing & ~RANK_BIT(seat);
	const uint64_t masks[WEIR_CAUSES] = { [WEIR_CAUSE_ABORTED] = status->aborted,
					      [WEIR_CAUSE_DEAD] = status->dead & missing,
					      [WEIR_CAUSE_LEFT] = status->left & missing,
					      [WEIR_CAUSE_MISSING] = missing };

	blame->by_cause[WEIR_CAUSE_MISSING] = (struct suspects){ 0 };
	for (int cause = 0; cause < WEIR_CAUSES && !(packet->flags & WEIR_FLAG_READY); cause++)
		suspects_add(&blame->by_cause[cause],
			     length > sizeof(*packet) ?
				     (struct suspects){ .one = trail->culprits[cause] } :
				     (struct suspects){ .ranks = masks[cause] });
}

bool missing_ranks_is_final(const struct missing_ranks *blame)
{
	return suspects_any(blame->by_cause[WEIR_CAUSE_ABORTED]) ||
	       suspects_any(blame->by_cause[WEIR_CAUSE_DEAD]) ||
	       suspects_any(blame->by_cause[WEIR_CAUSE_LEFT]);
}

static int explain_departure(const struct missing_ranks *blame, enum weir_cause cause,
			     const char *what)
{
	struct suspects gone = blame->by_cause[cause];
	uint64_t others = blame->by_cause[WEIR_CAUSE_MISSING].ranks & ~gone.ranks;

	if (!others)
		return fail(ECONNRESET, "%s %s", suspects_text(gone).text, what);
	return fail(ECONNRESET, "%s %s; also waiting for %s", suspects_text(gone).text, what,
		    ranks_text(others).text);
}

int missing_ranks_explain(const struct missing_ranks *blame)
{
	if (suspects_any(blame->by_cause[WEIR_CAUSE_ABORTED]))
		return fail(ECANCELED, "%s aborted the job",
			    suspects_text(blame->by_cause[WEIR_CAUSE_ABORTED]).text);
	if (suspects_any(blame->by_cause[WEIR_CAUSE_DEAD]))
		return explain_departure(blame, WEIR_CAUSE_DEAD, "died or lost its connection");
	return explain_departure(blame, WEIR_CAUSE_LEFT,
				 "closed the job without finishing this call");
}

int missing_ranks_timeout(struct suspects missing, uint64_t timeout_ns)
{
	return fail(ETIMEDOUT, "no progress for %llu ms, waiting for %s", timeout_ns / NS_PER_MS,
		    suspects_text(missing).text);
}
