/* SPDX-License-Identifier: MIT */
/* A call of MPI's as a call of libweir's: whether it can be one, and the steps of making it. */
#pragma once

#include "mpi/types.h"

/*
 * Open MPI sends up to this much without waiting for the receiver, so a rank can leave a broadcast
 * or a reduce before others have come to it. Programs do rely on that, though the standard forbids
 * it, and would hang in Weir, where every call waits for all ranks. So MPI keeps such calls.
 */
#define EAGER_BYTES 65536

struct operation {
	struct arguments arguments;
	struct reduction what; /* bytes, for the collectives that only move data */
	int rank, size;
	/* What libweir gets: the program's own buffers if it can use them, and otherwise copies. */
	void *in, *out;
	void *in_copy, *out_copy;
};

/*
 * These two return NULL if Weir can carry the call, and otherwise the reason, as a clause. They
 * depend only on arguments that MPI requires to match. The first fills in what; it is quick, and
 * mostly needs no communicator. The second fills in the rank and the size.
 */
const char *operation_describe(const struct arguments *arguments, struct reduction *what);
const char *operation_place(struct operation *operation);

/* Makes the copies that libweir needs. Whether or not it fails, operation_finish() must follow. */
int operation_stage(struct operation *operation);
/* Gives the call to libweir. It does not use MPI, so any thread may do this. */
int operation_submit(const struct operation *operation, struct weir_comm *weir,
		     struct weir_work **work);
/* Unless err is a failure, gives the result to the program. Returns err, or its own. */
int operation_finish(struct operation *operation, int err);

/* All three steps, keeping MPI moving meanwhile. */
int operation_run(struct operation *operation, struct weir_comm *weir);
