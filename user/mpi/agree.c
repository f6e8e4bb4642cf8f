// SPDX-License-Identifier: MIT
#include "mpi/agree.h"

#include <stdio.h>

#include "common/error.h"

/* Ranks that went on without an agreement could wait for each other forever. */
static void insist(MPI_Comm comm, int code)
{
	if (code == MPI_SUCCESS)
		return;
	fputs("weir: MPI failed while the ranks were agreeing whether to use Weir\n", stderr);
	PMPI_Abort(comm, code);
}

void agree_on_largest(MPI_Comm comm, int64_t *values, int count)
{
	insist(comm, PMPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT64_T, MPI_MAX, comm));
}

/* One rank's failure makes the others time out, so any other error is nearer to the cause. */
static int interest(int err)
{
	return !err ? 0 : err == -ETIMEDOUT ? 1 : 2;
}

int agree_on_outcome(MPI_Comm comm, int err)
{
	struct {
		int interest, rank;
	} witness = { .interest = interest(err) };
	struct {
		int err;
		char sentence[ERROR_LEN];
	} report = { .err = err };
	int world_rank;

	PMPI_Comm_rank(comm, &witness.rank);
	insist(comm, PMPI_Allreduce(MPI_IN_PLACE, &witness, 1, MPI_2INT, MPI_MAXLOC, comm));
	if (!witness.interest)
		return 0;

	PMPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
	snprintf(report.sentence, sizeof(report.sentence), "rank %d: %s", world_rank, last_error());
	insist(comm, PMPI_Bcast(&report, sizeof(report), MPI_BYTE, witness.rank, comm));
	set_error("%s", report.sentence);
	return report.err;
}
