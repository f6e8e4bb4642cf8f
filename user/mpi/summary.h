/* SPDX-License-Identifier: MIT */
/* Counts the calls that went each way, if the user asked for that. */
#pragma once

#include "mpi/arguments.h"

/* A persistent collective counts each time that it is started. */
void summary_count(const struct arguments *arguments, bool through_weir);
/*
 * All ranks call this, and the first prints their totals. If the trial's choices were followed,
 * nothing has said yet why MPI had calls, so this does.
 */
void summary_print(bool followed_choices);
