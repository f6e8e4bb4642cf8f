/* SPDX-License-Identifier: MIT */
/* Counts the calls that went each way. */
#pragma once

#include <stdbool.h>

enum collective {
	ALLREDUCE,
	REDUCE,
	REDUCE_SCATTER_BLOCK,
	REDUCE_SCATTER,
	ALLGATHER,
	BCAST,
	BARRIER,
	COLLECTIVES,
};

void summary_count(enum collective collective, bool through_weir);
/* All ranks call this, and the first prints their totals. */
void summary_print(void);
