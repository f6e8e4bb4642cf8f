/* SPDX-License-Identifier: MIT */
/*
 * libweir: collectives that a Weir middlebox adds up in its kernel.
 *
 * Calls return 0 or a negative errno, and weir_last_error() then says what went wrong. They need
 * no privileges. One thread at a time may use a communicator; weir_comm_abort() is the exception.
 */
#ifndef WEIR_WEIR_H
#define WEIR_WEIR_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum weir_type {
	WEIR_I32 = 0, /* sums wrap; an average is the wrapped sum over the size, toward zero */
	WEIR_F32 = 1,
};

enum weir_op {
	WEIR_SUM = 0,
	WEIR_AVG = 1,
};

struct weir_comm;

struct weir_comm_opts {
	size_t sz; /* sizeof(struct weir_comm_opts); later fields go at the end */
	/* NULL: WEIR_ADDR, WEIR_JOB, and WEIR_KEY_FILE or WEIR_KEY */
	const char *addr, *job, *key;
	int rank, size; /* size 0: from torchrun's variables, else Open MPI's, else Slurm's */
	unsigned int timeout_ms;      /* a call's longest wait without progress; 0: 30 minutes */
	unsigned int join_timeout_ms; /* 0: 5 minutes */
};

/* Joins a job, and returns once all its ranks have. With opts NULL, every default applies. */
int weir_comm_open(struct weir_comm **comm, const struct weir_comm_opts *opts);

int weir_comm_rank(const struct weir_comm *comm);
int weir_comm_size(const struct weir_comm *comm);

/*
 * Reduces count elements over all ranks, and gives every rank the same bits. in == out is allowed;
 * any other overlap is not.
 *
 * A bad argument on any rank, or ranks that disagree on the call, give every rank -EINVAL. Then out
 * is untouched and the communicator still works. After any other failure out may be partly written,
 * and all later calls fail too: close the communicator and open it again.
 */
int weir_allreduce(struct weir_comm *comm, const void *in, void *out, size_t count,
		   enum weir_type type, enum weir_op op);

/* This thread's last failure, as a sentence. */
const char *weir_last_error(void);

/* Fails every rank's current or next call. Safe from any thread, and from a signal handler. */
void weir_comm_abort(struct weir_comm *comm);

/* Leaves the job and frees comm, which may be NULL. No call may be running on it. */
void weir_comm_close(struct weir_comm *comm);

#ifdef __cplusplus
}
#endif

#endif
