/* SPDX-License-Identifier: MIT */
/* MPI's datatypes and operations, in Weir's terms. */
#pragma once

#include <stdbool.h>
#include <weir/weir.h>

#include "mpi/library.h"

struct reduction {
	enum weir_type type;
	enum weir_op op;
	size_t count; /* of Weir's elements: two for each complex number */
	size_t width; /* of one of them */
};

void types_start(void);

/* Returns false unless the count is positive, and both MPI and Weir define op for the datatype. */
bool types_reduction(struct typed data, MPI_Op op, struct reduction *reduction);

/* The size of the data, without gaps. 0 if the arguments are bad, or MPI could not pack so much. */
size_t types_packed_size(struct typed data);

/* Whether an array of datatype is laid out just as it is packed. May say no when it is. */
bool types_is_dense(MPI_Datatype datatype);

/* Replaces a datatype with a like one that lasts until it is released, whatever the program frees.
 */
void types_hold(MPI_Datatype *datatype);
void types_release(MPI_Datatype datatype);
