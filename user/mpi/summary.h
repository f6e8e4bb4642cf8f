/* SPDX-License-Identifier: MIT */
/* Counts the calls that went each way, if the user asked for that. */
#pragma once

#include "mpi/arguments.h"

/* A persistent collective counts each time that it is started. */
void summary_count(const struct arguments *arguments, bool through_weir);
/* All ranks call this, and the first prints their totals. */
void summary_print(void);
