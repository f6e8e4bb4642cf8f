/* SPDX-License-Identifier: MIT */
/*
 * libweir-mpi and libweir-mpich: a library to preload, which sends a program's MPI collectives
 * through Weir. This is the folder's main header: which way one intercepted call goes.
 *
 *   entry/init         joins the job, and has choices and trial find where Weir is faster
 *   entry/collectives  replaces MPI's collectives, and passes what Weir does not take to library
 *   operation          says whether Weir can carry a call, with types, and stages it, with copy
 *   comms              finds the channel behind a communicator, which entry/constructors names
 *   requests           has the non-blocking and persistent calls, which entry/waits ends
 *   progress           keeps MPI's messages moving while a thread waits for Weir
 *   errors             reports a failure as MPI would, and summary counts the calls
 *
 * All ranks must choose the same way for a call, or they would wait for each other for ever. So a
 * choice depends only on arguments that MPI requires to match, or is agreed first (agree.h).
 */
#pragma once

#include "mpi/trial.h"

/* Which calls need no look at all: Weir would not take them, and there is nothing to count or say.
 */
extern struct passing {
	bool is_all;
	MPI_Count below; /* a count that is too small for Weir with the widest type that it combines
			  */
} call_passing[COLLECTIVES][MODES];

/*
 * MPI's smallest calls take 100 ns, so this calls nothing. It may say no for a call that passes on
 * another rank, since the closer look then leaves that to MPI too.
 */
static inline __attribute__((always_inline)) bool call_passes(const struct arguments *arguments)
{
	const struct passing *passing = &call_passing[arguments->collective][arguments->mode];
	const struct typed *data = &arguments->received;

	if (passing->is_all)
		return true;
	if (arguments->collective == REDUCE_SCATTER || data->count < 0 ||
	    data->count >= passing->below)
		return false;
	/* These two may have a datatype of any size. */
	return (arguments->collective != BCAST && arguments->collective != ALLGATHER) ||
	       data->datatype == MPI_BYTE || data->datatype == MPI_INT ||
	       data->datatype == MPI_FLOAT || data->datatype == MPI_DOUBLE;
}

/*
 * Says how calls go from now on. With NULL, all go to MPI. Before the first use of this, MPI_Init
 * has not been seen, which a call then reports.
 */
void call_follow(const struct wins *wins);

/* Returns whether the call was Weir's, and if so gives its code. request is NULL if it blocks. */
bool call_carry(const struct arguments *arguments, MPI_Request *request, int *code);
/* Takes note of a persistent collective that MPI has made, which Weir may then carry in its place.
 */
int call_adopt(const struct arguments *arguments, MPI_Request *request);
