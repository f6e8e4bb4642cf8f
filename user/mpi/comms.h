/* SPDX-License-Identifier: MIT */
/* The Weir communicator behind each of MPI's, and when to open it. */
#pragma once

#include "mpi/trial.h"

/* Takes over the channel behind MPI_COMM_WORLD. setup is its own, as for choices_find(). */
void comms_start(struct channel *world, uint64_t setup, const struct wins *wins);
void comms_stop(void);

/*
 * Gives every rank the same answer for a placed operation: a channel, or NULL and the reason to use
 * MPI, or a failure. It may open one, so all ranks must call it for the same collectives. A
 * persistent operation gets a channel of its own, for the caller to release.
 */
int comms_find(const struct operation *operation, struct channel **channel, const char **reason);

/* Says that a persistent operation was freed after so many starts. */
void comms_count_life(uint64_t starts);

/* All ranks of a communicator call this as they make it, unless it is a duplicate. */
void comms_name(MPI_Comm comm);
