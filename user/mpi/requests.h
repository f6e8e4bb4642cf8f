/* SPDX-License-Identifier: MIT */
/*
 * Non-blocking and persistent collectives. libweir's own thread moves them, wherever the program
 * is.
 *
 * While one is active, a generalized request stands for it, so that MPI can wait for it and test it
 * among its own. For a non-blocking call that is also the program's handle. For a persistent one
 * the handle is MPI's own request for the same collective, which is never started.
 */
#pragma once

#include "mpi/channel.h"

struct request {
	LIST_ENTRY(request) link;
	MPI_Request handle, generalized;
	struct channel *channel; /* NULL: MPI carries it, and it is here to be counted */
	struct operation operation;
	struct submission submission;
	bool is_active, is_finished;
	uint64_t starts;
};

/* How many there are. While it is 0, every handle is MPI's. */
extern atomic_uint requests_count;

/* Starts a non-blocking operation. */
int requests_begin(const struct operation *operation, struct channel *channel, MPI_Request *handle);
/* Takes note of a persistent one. */
int requests_keep(const struct operation *operation, struct channel *channel, MPI_Request handle);

/* NULL unless the handle is of one that Weir carries. */
struct request *requests_find(MPI_Request handle);
/* Completes the generalized request once Weir is done, and returns whether it is. */
bool request_advance(struct request *request, bool may_wait);
/* After MPI has freed the generalized request. Sets the handle, and gives the MPI result. */
int request_end(struct request *request, MPI_Request *handle);
