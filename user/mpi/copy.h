/* SPDX-License-Identifier: MIT */
/*
 * Copies between the program's buffers and ours. A buffer may be in a GPU's memory, which the CPU
 * must not touch. The program's MPI can then reach it, whoever made the GPU, so each copy is a
 * message from the rank to itself. That is local: the other ranks need not know, or do the same.
 */
#pragma once

#include <stddef.h>

#include "mpi/library.h"

void copy_start(void);
/* Does nothing unless it was started. */
void copy_stop(void);

/* Whether libweir must be given a copy of the buffer. Says so too where it cannot tell. */
bool copy_is_needed(const void *buffer);

int copy_typed(struct typed to, struct typed from);
int copy_bytes(void *to, const void *from, size_t bytes);
