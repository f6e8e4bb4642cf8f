/* SPDX-License-Identifier: MIT */
/* Decisions that all ranks of a communicator take together, over MPI. */
#pragma once

#include <stdint.h>

#include "mpi/library.h"

/*
 * The ranks' first exchange, which ends the job unless they have all loaded this library. Any other
 * agreement would wait for ever for a rank without it, or take one of its calls for an answer.
 */
void agree_that_all_are_here(unsigned int timeout_ms);

/* Gives all ranks the first one's bytes. */
void agree_on_first(MPI_Comm comm, void *bytes, int count);

/* Replaces each value with the largest that any rank has there. */
void agree_on_largest(MPI_Comm comm, int64_t *values, int count);

/* How many ranks have the same value as this one. */
int agree_count_alike(MPI_Comm comm, uint64_t value);

/*
 * Takes each rank's own result, with its sentence in last_error(). Gives all of them 0 if none
 * failed, and otherwise one rank's error and sentence.
 */
int agree_on_outcome(MPI_Comm comm, int err);
