/* SPDX-License-Identifier: MIT */
/*
 * Running calls so that they can be made again at a standby. They go through the pipeline one at a
 * time, each from an input that it does not overwrite. A call ends only after a further round has
 * confirmed that every rank has its result. So when a box is lost, either no rank has returned from
 * the call in flight and all can repeat it, or else all have its result.
 */
#pragma once

#include "lib/engine/pipeline.h"

enum failover_step {
	FAILOVER_IDLE,
	FAILOVER_CALLING,
	FAILOVER_CONFIRMING,
	FAILOVER_COMPARING, /* at the standby: has any rank ended more calls than this one? */
};

struct failover {
	struct pipeline *pipeline;
	struct task *first, *last; /* the callers' tasks, of which the first is in flight */
	enum failover_step step;
	struct task running; /* what is in the pipeline: a copy of the first, or a later step */
	void *input;	     /* a copy of the first's input, if the call overwrites that */
	bool has_result;     /* the first has its result here, though maybe not on all ranks */
	uint64_t ended, most_ended; /* calls that this rank has ended, and the most that any has */

	/* Takes the place of a first call that was released, with its own memory for a result. */
	struct task stand_in;
	void *scratch;
};

/* These replace pipeline_add() and pipeline_take(). They leave a failure in the pipeline. */
void failover_add(struct failover *failover, struct task *task, uint64_t now);
struct task *failover_take(struct failover *failover, uint64_t now);
/* Goes on at the standby, for which the pipeline has been made anew. */
void failover_resume(struct failover *failover, uint64_t now);
/*
 * Returns the call in flight if it has its result, or else NULL. This is for when the box is lost
 * and the other ranks do not come to the standby, since they may have ended the call and closed. If
 * they need it repeated after all, that is done from a copy.
 */
struct task *failover_release(struct failover *failover);
void failover_free(struct failover *failover);
