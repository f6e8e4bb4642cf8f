/* SPDX-License-Identifier: MIT */
/*
 * Copies between the program's buffers and ours. A buffer may be in a GPU's memory, which the CPU
 * must not touch. The program's MPI can then reach it, whoever made the GPU, so each copy is a
 * message from the rank to itself. That is local: the other ranks need not know, or do the same.
 */
#pragma once

#include "mpi/call.h"

/* Data as the program describes it. */
struct typed {
	void *start;
	int count;
	MPI_Datatype datatype;
};

void copy_start(void);
/* Does nothing unless it was started. */
void copy_stop(void);

/* Whether libweir must be given a copy of the buffer. Says so too where it cannot tell. */
bool copy_is_needed(const void *buffer);

/* These do nothing if an earlier step of the call failed. */
void copy_typed(struct mpi_call *call, struct typed to, struct typed from);
void copy_bytes(struct mpi_call *call, void *to, const void *from, size_t bytes);
