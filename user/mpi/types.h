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

/* Returns false unless count is positive, and both MPI and Weir define op for datatype. */
bool types_reduction(int count, MPI_Datatype datatype, MPI_Op op, struct reduction *reduction);

/* The size of the data, without gaps. 0 if the arguments are bad, or MPI could not pack so much. */
size_t types_packed_size(int count, MPI_Datatype datatype);

/* Whether an array of datatype is laid out just as it is packed. May say no when it is. */
bool types_is_dense(MPI_Datatype datatype);
