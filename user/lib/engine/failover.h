/* SPDX-License-Identifier: MIT */
/*
 * Running calls so that they can be made again at a standby. Each goes through the pipeline from an
 * input that it does not overwrite, or copies what it does, and ends only once it is confirmed that
 * every rank has its result. So when a box is lost, either no rank has returned from a call and all
 * can repeat it, or else all have its result, if only in their backlogs.
 *
 * A confirmation is a round that finds the fewest results that any rank has. Ranks send one
 * whenever they have more than were confirmed. That is at different points among their openings, so
 * these rounds have the first data slot to themselves, and calls overlap in the rest.
 */
#pragma once

#include "lib/engine/pipeline.h"

/* A call from its start until it is confirmed. */
struct held_call {
	struct task running; /* what is in the pipeline. First, so that it can be cast to this */
	/* NULL once it has been released. It is then kept only to be repeated for the other ranks.
	 */
	struct task *caller;
	struct call call;
	const void *parts[WEIR_MAX_RANKS];
	void *input;		/* a copy of any input that the call overwrites */
	size_t copied, to_copy; /* bytes of that, if it is made only as the results come */
	void *scratch;		/* for the result of a call that has been released */
	uint64_t digest;	/* of the result that it was released with */
	bool has_result;
};

struct failover {
	struct rounds rounds; /* what the pipeline sees. First, so that it can be cast to this */
	struct rounds *network;
	struct weir_hdr *opening; /* the network's packet that the pipeline is filling */
	struct pipeline *pipeline;

	struct task *first, *last;	       /* the callers' tasks that have not ended */
	struct task *waiting;		       /* the first of them that has not started */
	struct held_call held[PIPELINE_DEPTH]; /* a ring */
	unsigned int oldest, count;

	/* These count calls from the communicator's first. */
	uint64_t ended, confirmed;
	uint64_t moved_at; /* the calls that were over when the standby took over */
	bool confirming;
	bool comparing; /* that round is the first at the standby, and the pipeline stands still */
};

/* Takes the place of pipeline_init(). Free both, whether or not it succeeds. */
int failover_init(struct failover *failover, struct pipeline *pipeline, struct rounds *network,
		  bool skips_zeros, size_t backlog_bytes);
void failover_free(struct failover *failover);

/* These take the place of the pipeline's functions, and leave any failure in the pipeline. */
void failover_add(struct failover *failover, struct task *task, uint64_t now);
void failover_receive(struct failover *failover, const struct result *result, uint64_t now);
struct task *failover_take(struct failover *failover, uint64_t now);
uint64_t failover_settled(const struct failover *failover);

/* Goes on at the standby. failover_take() must have been called since the last result. */
int failover_resume(struct failover *failover, struct rounds *network);
/* Whether the oldest call of a caller has its result, and lacks only its confirmation. */
bool failover_can_release(const struct failover *failover);
/*
 * Returns that call, or NULL. This is for when the box is lost and the other ranks do not come to
 * the standby, since they may have ended the call and closed. If they need it repeated after all,
 * that is done from a copy.
 */
struct task *failover_release(struct failover *failover);

static inline bool failover_is_busy(const struct failover *failover)
{
	return failover->count || failover->confirming;
}
