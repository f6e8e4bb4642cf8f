// SPDX-License-Identifier: MIT
#include "mpi/summary.h"

#include <inttypes.h>
#include <stdio.h>

#include "mpi/library.h"
#include "mpi/settings.h"

static uint64_t calls[COLLECTIVES][MODES][2];

void summary_count(const struct arguments *arguments, bool through_weir)
{
	if (settings.summary)
		__atomic_fetch_add(&calls[arguments->collective][arguments->mode][through_weir], 1,
				   __ATOMIC_RELAXED);
}

void summary_print(bool followed_choices)
{
	uint64_t all[COLLECTIVES][MODES][2], left = 0;
	int rank;

	mpi.Comm_rank(MPI_COMM_WORLD, &rank);
	if (mpi.Reduce(calls, all, COLLECTIVES * MODES * 2, MPI_UINT64_T, MPI_SUM, 0,
		       MPI_COMM_WORLD) ||
	    rank)
		return;
	fprintf(stderr, "weir: %-29s %12s %12s\n", "calls of all ranks", "through Weir",
		"left to MPI");
	for (int i = 0; i < COLLECTIVES; i++)
		for (int mode = 0; mode < MODES; mode++) {
			left += all[i][mode][false];
			if (all[i][mode][true] || all[i][mode][false])
				fprintf(stderr, "weir: %-29s %12" PRIu64 " %12" PRIu64 "\n",
					collective_name(i, mode), all[i][mode][true],
					all[i][mode][false]);
		}
	if (left && followed_choices)
		fprintf(stderr,
			"weir: MPI keeps the calls that Weir was not clearly faster at, or cannot carry. WEIR_MPI_ALL=1 gives Weir all that it can, and names the rest\n");
}
