/* SPDX-License-Identifier: MIT */
/* Weir's failures, as MPI errors. */
#pragma once

#include "mpi/library.h"

/* Calls comm's error handler with a code whose string is last_error(), and returns the code. */
int errors_raise(MPI_Comm comm);
