// SPDX-License-Identifier: MIT
#include "mpi/summary.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#include "mpi/library.h"

static const char *const names[COLLECTIVES] = {
	[ALLREDUCE] = "MPI_Allreduce",
	[REDUCE] = "MPI_Reduce",
	[REDUCE_SCATTER_BLOCK] = "MPI_Reduce_scatter_block",
	[REDUCE_SCATTER] = "MPI_Reduce_scatter",
	[ALLGATHER] = "MPI_Allgather",
	[BCAST] = "MPI_Bcast",
	[BARRIER] = "MPI_Barrier",
};

static _Atomic uint64_t calls[COLLECTIVES][2];

void summary_count(enum collective collective, bool through_weir)
{
	calls[collective][through_weir]++;
}

void summary_print(void)
{
	uint64_t own[COLLECTIVES][2], all[COLLECTIVES][2];
	int rank;

	for (int i = 0; i < COLLECTIVES; i++) {
		own[i][true] = calls[i][true];
		own[i][false] = calls[i][false];
	}
	mpi.Comm_rank(MPI_COMM_WORLD, &rank);
	if (mpi.Reduce(own, all, 2 * COLLECTIVES, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD) || rank)
		return;
	fprintf(stderr, "weir: %-24s %12s %12s\n", "calls of all ranks", "through Weir",
		"left to MPI");
	for (int i = 0; i < COLLECTIVES; i++)
		if (all[i][true] || all[i][false])
			fprintf(stderr, "weir: %-24s %12" PRIu64 " %12" PRIu64 "\n", names[i],
				all[i][true], all[i][false]);
}
