/* SPDX-License-Identifier: MIT */
/* Weir's failures, as MPI errors. */
#ifndef WEIR_MPI_ERRORS_H
#define WEIR_MPI_ERRORS_H

#include "mpi/library.h"

/* Calls comm's error handler with a code whose string is last_error(), and returns the code. */
int errors_raise(MPI_Comm comm);

#endif
