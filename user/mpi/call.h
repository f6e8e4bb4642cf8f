/* SPDX-License-Identifier: MIT */
/*
 * libweir-mpi: a library to preload, which sends a program's MPI collectives through Weir. This is
 * the folder's main header: one intercepted call, which way it goes, and how it ends.
 *
 * init.c joins the job inside MPI_Init. reduce.c and spread.c replace the collectives. Each asks
 * comms.h for the Weir communicator behind the MPI one, and types.h whether Weir has the datatype
 * and the operation. If either says no, the call goes to the program's own MPI (library.h).
 * Otherwise copy.h stages any buffer that libweir cannot use in place, progress.h keeps MPI's own
 * messages moving while libweir works, and errors.h reports a failure as MPI would.
 *
 * All ranks must choose the same way for a call, or they would wait for each other for ever. So a
 * choice depends only on arguments that MPI requires to match, or is agreed first (agree.h).
 */
#pragma once

#include <stdbool.h>
#include <weir/weir.h>

#include "mpi/library.h"
#include "mpi/summary.h"

/*
 * Open MPI sends up to this much without waiting for the receiver, so a rank can leave a broadcast
 * or a reduce before others have come to it. Programs do rely on that, though the standard forbids
 * it, and would hang in Weir, where every call waits for all ranks. So MPI keeps such calls.
 */
#define EAGER_BYTES 65536

struct mpi_call {
	enum collective collective;
	MPI_Comm comm;
	int rank, size; /* 0 unless the communicator is eligible */
	struct weir_comm *weir;
	int err;
};

/* Returns whether Weir could carry collectives on comm. */
bool call_begin(struct mpi_call *call, enum collective collective, MPI_Comm comm);

/*
 * Returns whether the call is Weir's, and not MPI's. suitable must come out alike on every rank of
 * a correct program, so it may depend only on arguments that MPI requires to match.
 */
bool call_take(struct mpi_call *call, bool suitable);

/* Makes a libweir call unless an earlier step failed, and keeps MPI moving meanwhile. */
#define call_run(call, expression)                        \
	do {                                              \
		if (call_hand_over(call))                 \
			call_take_back(call, expression); \
	} while (0)

bool call_hand_over(const struct mpi_call *call);
void call_take_back(struct mpi_call *call, int err);

/* Scratch memory, for the caller to free. NULL if this or an earlier step failed. */
void *call_alloc(struct mpi_call *call, size_t bytes);
/* Records a failure that only this rank knows of, and keeps the others from waiting for it. */
void call_abort(struct mpi_call *call, int err);

/* Gives the call's MPI result, by way of the error handler if it failed. */
int call_end(const struct mpi_call *call);
