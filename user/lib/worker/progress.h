/* SPDX-License-Identifier: MIT */
/*
 * Driving a communicator: the one place where the engine, a transport, the clock and the callers'
 * threads meet.
 *
 * A caller puts its call on the list of submitted ones. One thread at a time is the driver. It
 * moves submitted calls into the pipeline, sends their packets, feeds the results back and
 * completes the calls that have finished. A caller that waits for its result becomes the driver
 * itself, which saves a small call two wake-ups. A background thread drives when no caller waits.
 * With a quorum it drives all the time, since a call may go ahead without this rank at any moment.
 *
 *   progress  submitting, waiting, choosing the driver, and the driver's loop
 *   form      choosing where the sums are made: on one host, at the hosts, or at boxes
 *   hosts     finding the hosts' own boxes, and making stripes of them
 *   connect   joining the job, and choosing the transport
 *   standby   what a driver does besides if there is a standby: watching the box, and moving
 *   flows     cutting large calls into parts, for threads that each have a progress of their own
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "common/error.h"
#include "lib/base/fork_safe_fd.h"
#include "lib/base/options.h"
#include "lib/engine/failover.h"
#include "lib/worker/yielding.h"

struct weir_work {
	struct task task; /* first, so that a task from the pipeline can be cast to its work */
	struct progress *progress;
	const char *name;
	struct cut_call *cut; /* if the task is only the call's first part; freed when it ends */
	bool detached;	      /* nobody waits for it, so the driver frees it when it ends */
	/* -EINPROGRESS at first. The caller may free the work as soon as it is anything else. */
	atomic_int result;
	char error[ERROR_LEN];
};

/*
 * One turn as the driver, called without the lock. It goes on until goal has finished or, if that
 * is NULL, until there is nothing to do. If it returns sooner it is called again. A failure fails
 * all unfinished and later calls.
 */
typedef int progress_turn(struct progress *progress, const struct weir_work *goal);

/* What the driver of a communicator's first flow does for the parts that other flows have. */
struct part_hooks {
	/* Whether a submitted task would use the memory of a part of an earlier call. */
	bool (*must_wait)(const struct progress *progress, const struct task *task);
	/* Starts the other parts of the calls that have opened. */
	void (*start)(struct progress *progress);
	/* Waits for the other parts. If one fails, none is left running. */
	int (*await)(struct progress *progress, struct weir_work *work);
	/* Returns once no part is running. */
	void (*halt)(struct progress *progress);
};

struct progress {
	struct options *options; /* a move to the standby changes them, under the lock */
	progress_turn *turn;
	struct part_hooks *_Atomic hooks; /* NULL unless there are other flows */
	struct transport *_Atomic transport;
	struct transport *former; /* after a move: kept to tell the other ranks to follow */
	struct session session;	  /* at the first box, even after a move */
	const char *error_suffix; /* is added to the error of every call */
	struct fork_safe_fd wake; /* an eventfd that ends the driver's sleep */
	atomic_bool aborted;
	atomic_bool halted;    /* it is to fail all work as closing would, and tell no other rank */
	atomic_bool cancelled; /* aborted or closing, either of which ends a join */

	/* Only the driver uses these. */
	struct pipeline pipeline;
	struct failover failover; /* with a standby, calls reach the pipeline through this */
	uint64_t now;
	uint64_t leave_at; /* when its turn ends, even if its goal has not finished */
	struct yielding yielding;

	pthread_mutex_t lock; /* for all below. The atomic fields may be read without it */
	pthread_cond_t finished, wanted; /* wake the callers, and the background thread */
	struct task *submitted, **submitted_end;
	atomic_bool has_submitted;
	unsigned int unfinished;
	uint64_t made; /* calls that this rank has made */
	_Atomic uint64_t
		opened; /* with or without this rank; with a standby, only confirmed ones */
	bool driven, has_thread;
	atomic_bool stopping;
	atomic_bool defers_starts; /* submitting does not wake the background thread */
	pthread_t thread;
	struct weir_stats stats;
	/* After a failure the ranks' slots are out of step, so every later call fails too. */
	int failure;
	bool failed_in_call;
	char failure_text[ERROR_LEN];
	/* With a standby. */
	uint64_t called_ns; /* since when some call has been unfinished */
	atomic_bool box_lost;
	uint64_t lost_ns;
	char loss_text[ERROR_LEN / 2];
};

/* Joins the job. turn is progress_run(), or wraps it. Free it whether or not this succeeds. */
int progress_init(struct progress *progress, struct options *options, progress_turn *turn);
/* Fails all unfinished work, and leaves the job. */
void progress_free(struct progress *progress);

/* Unless the work is to run in the background, nothing need happen until progress_wait(). */
int progress_submit(struct progress *progress, struct weir_work *work, bool background);
void progress_wait(struct weir_work *work);
/* Only for work that was submitted for the background, where it goes on if it has not finished. */
void progress_wait_for(struct weir_work *work, unsigned int timeout_ms);
void progress_set_timeout(struct progress *progress, unsigned int timeout_ms);
/* Ends the driver's sleep. This and the next are safe in a signal handler. */
void progress_wake(const struct progress *progress);
void progress_abort(struct progress *progress);

/* The ordinary turn, and the steps from which standby.c builds its own. */
int progress_run(struct progress *progress, const struct weir_work *goal);
/* Passes the results that have arrived to the pipeline, and says whether anything had. */
bool progress_receive(struct progress *progress);
/* Hands a call that the engine has ended back to its caller. Fails if another of its parts does. */
int progress_finish(struct progress *progress, struct task *task);

/* The first in the list of the callers' tasks that the engine has. */
static inline struct task *progress_oldest(const struct progress *progress)
{
	return progress->failover.pipeline ? progress->failover.first : progress->pipeline.first;
}

/* Whether there are results to wait for. */
static inline bool progress_is_busy(const struct progress *progress)
{
	return progress->pipeline.first || progress->session.quorum ||
	       failover_is_busy(&progress->failover);
}

/* Whether it could still move to a standby, and so needs turns between calls too. */
static inline bool progress_may_move(const struct progress *progress)
{
	return progress->failover.pipeline && !progress->former && !progress->failure;
}

/* Whether this is a forked child. It has no background thread, and its lock may be held forever. */
static inline bool progress_is_inherited(const struct progress *progress)
{
	return !progress->wake.open;
}
