/* SPDX-License-Identifier: MIT */
/*
 * A Weir communicator, which a thread of its own opens. The program's thread can then keep MPI
 * moving, or return from a non-blocking call, while the other ranks have yet to join.
 */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "common/error.h"
#include "mpi/operation.h"

/* A non-blocking call's place in a channel. */
struct submission {
	STAILQ_ENTRY(submission) link;
	const struct operation *operation;
	atomic_bool is_queued; /* until the channel is open. The rest is valid only after that */
	struct weir_work *work;
	int err;
	char sentence[ERROR_LEN];
};

struct channel {
	LIST_ENTRY(channel) link;
	atomic_uint users;
	_Atomic MPI_Comm comm; /* whose handler gets its errors: the world, once that is freed */
	/* What to open: a subset of the parent, or with no parent the world. */
	struct weir_comm *parent;
	struct weir_comm_opts opts;
	int *ranks;
	uint64_t tag;

	pthread_t thread;
	pthread_mutex_t lock; /* of the queue */
	STAILQ_HEAD(, submission) queue;
	atomic_bool is_opening; /* the rest is valid only after that */
	struct weir_comm *weir;
	int err;
	char sentence[ERROR_LEN];
};

/*
 * Begins to open one for comm. A subset takes over the list of its ranks in the parent, and uses
 * only the size and the join's timeout of opts.
 */
int channel_open(struct channel **opened, MPI_Comm comm, const struct weir_comm_opts *opts,
		 struct weir_comm *parent, int *ranks, uint64_t tag);
/* Waits until it is open, or has failed to open. */
int channel_wait(struct channel *channel);

/* It closes when its last user releases it. That may be NULL. */
void channel_hold(struct channel *channel);
void channel_release(struct channel *channel);
/* Says that the program has freed comm, which its requests may outlive. */
void channels_forget(MPI_Comm comm);
/* Closes those that still have users, as MPI ends. */
void channels_stop(void);

/* Starts a staged operation, now or once the channel is open. */
void channel_submit(struct channel *channel, struct submission *submission);
bool submission_is_done(const struct submission *submission);
/* Waits for its result. */
int submission_wait(struct submission *submission);
