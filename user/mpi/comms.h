/* SPDX-License-Identifier: MIT */
/* The Weir communicator behind each of MPI's. */
#pragma once

#include <stdbool.h>
#include <weir/weir.h>

#include "mpi/library.h"

/* Takes over world, the communicator behind MPI_COMM_WORLD. Until then, nothing is found. */
void comms_start(struct weir_comm *world, bool must_use_weir, bool is_on_one_host);
/* Closes them all. */
void comms_stop(void);

/* Whether comm is an intra-communicator of several ranks, and Weir is in use. It is local. */
bool comms_eligible(MPI_Comm comm);

/*
 * Whether a call with a whole vector of so many bytes is worth taking. All ranks find the same.
 * Give 0 for a kind of call with which Weir gains only across a network.
 */
bool comms_take_size(size_t bytes);

/*
 * Gives every rank of an eligible comm the same answer: a communicator, or NULL to use MPI, or a
 * failure. It may open one, so all ranks must call it for the same collectives.
 */
int comms_find(MPI_Comm comm, struct weir_comm **weir);
