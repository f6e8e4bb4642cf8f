/* SPDX-License-Identifier: MIT */
/*
 * Joins the pipeline to the transport, the clock and the callers' threads. One thread at a time
 * drives it: a caller that waits anyway, which saves a small call two wake-ups, or else a
 * background one. With a quorum that one always drives, since a call may go ahead at any time.
 * With a standby it looks in between calls, so that a rank moves there whatever its program does.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "common/error.h"
#include "lib/base/fork_safe_fd.h"
#include "lib/engine/failover.h"
#include "lib/worker/standby.h"

struct weir_work {
	struct task task; /* first: the pipeline hands it back */
	struct progress *progress;
	const char *name;
	bool orphan; /* nobody waits for it, so it is freed when it ends */
	atomic_int
		result; /* -EINPROGRESS at first. Whoever sets it must not touch the work again */
	char why[ERROR_LEN];
};

struct progress {
	struct options *options;	     /* they change, under the lock, at a move */
	struct transport *_Atomic transport; /* it is a standby's after a move */
	struct transport *former;	     /* kept, to go on telling the other ranks */
	struct session session;		     /* the first */
	const char *aside;		     /* ends every complaint */
	struct private_fd wake;
	atomic_bool aborted, cancelled; /* the second also once it is being closed */

	/* The driver's. */
	struct pipeline pipeline;
	struct failover failover; /* calls go through this if it has a pipeline */
	struct standby standby;
	uint64_t now;
	uint64_t idle_since; /* 0 while packets keep coming */
	uint64_t spin_again_at;

	pthread_mutex_t lock; /* for all below */
	pthread_cond_t finished, wanted;
	struct task *inbox, **inbox_end;
	atomic_bool has_mail;
	unsigned int unfinished;
	uint64_t called_ns;	 /* with a standby: since when some call has been unfinished */
	uint64_t made;		 /* calls, by this rank */
	_Atomic uint64_t opened; /* by any */
	bool driven, has_thread;
	atomic_bool stopping;
	pthread_t thread;
	struct weir_stats stats;
	/* After a failure in mid-call the slots are out of step, for good. */
	int failure;
	bool failed_in_call;
	char failure_text[ERROR_LEN];
};

/* Joins the job. Free it whether or not this succeeds. */
int progress_init(struct progress *progress, struct options *options);
/* Fails all unfinished work, and leaves the job. */
void progress_free(struct progress *progress);

/* Unless in the background, nothing need happen until progress_wait(). */
int progress_submit(struct progress *progress, struct weir_work *work, bool background);
void progress_wait(struct weir_work *work);

struct weir_stats progress_stats(struct progress *progress);
void progress_set_timeout(struct progress *progress, unsigned int timeout_ms);
unsigned int progress_behind(struct progress *progress);
/* Safe in a signal handler. */
void progress_abort(struct progress *progress);

/* Whether this is a forked child, which has no thread, and may have the lock held by none. */
static inline bool progress_is_inherited(const struct progress *progress)
{
	return !progress->wake.open;
}
