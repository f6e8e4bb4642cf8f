/* SPDX-License-Identifier: MIT */
/*
 * Keeping calls fit to be made again at a standby. They go through the pipeline one at a time, each
 * from an input that it does not overwrite, and a call ends only after a round has confirmed that
 * every rank has its result. So when a box is lost, either no rank has been given the call in
 * flight and all can repeat it, or else all have its result.
 *
 * Like the pipeline, this knows nothing of sockets, clocks or threads.
 */
#pragma once

#include "lib/engine/pipeline.h"

enum failover_step {
	FAILOVER_IDLE,
	FAILOVER_CALLING,
	FAILOVER_CONFIRMING,
	FAILOVER_COMPARING, /* at the standby: how many calls the ranks have ended */
};

struct failover {
	struct pipeline *pipeline;
	struct task *first, *last; /* the caller's; the first is in flight */
	enum failover_step step;
	struct task running; /* what is in the pipeline: that one's double, or a step of this */
	void *input;	     /* a copy of its input, or NULL */
	bool has_result;     /* the first has, though the other ranks may not */
	uint64_t ended, most_ended; /* calls: by this rank, and by any */

	/* Stands in for a first call that was released, and has memory of its own for a result. */
	struct task stand_in;
	void *scratch;
};

/* As the pipeline's functions. A failure is left in the pipeline. */
void failover_add(struct failover *failover, struct task *task, uint64_t now);
struct task *failover_take(struct failover *failover, uint64_t now);
/* The pipeline has been made anew, on the standby. */
void failover_resume(struct failover *failover, uint64_t now);
/*
 * For when the box is lost and the other ranks are slow to come to the standby: they may have ended
 * the call and closed. Returns the call in flight if it has its result, or NULL. Should they need
 * it repeated after all, that is done from a copy.
 */
struct task *failover_release(struct failover *failover);
void failover_free(struct failover *failover);
