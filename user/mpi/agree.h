/* SPDX-License-Identifier: MIT */
/* Decisions that all ranks of a communicator take together, over MPI. */
#ifndef WEIR_MPI_AGREE_H
#define WEIR_MPI_AGREE_H

#include <mpi.h>
#include <stdint.h>

/* Replaces each value with the largest that any rank has there. */
void agree_on_largest(MPI_Comm comm, int64_t *values, int count);

/*
 * Takes each rank's own result, with its sentence in last_error(). Gives all of them 0 if none
 * failed, and otherwise one rank's error and sentence.
 */
int agree_on_outcome(MPI_Comm comm, int err);

#endif
