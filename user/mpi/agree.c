// SPDX-License-Identifier: MIT
#include "mpi/agree.h"

#include <stdio.h>

#include "common/error.h"
#include "common/util.h"

/* Each rank adds this in the first exchange. A program's own first call is unlikely to. */
#define GREETING 0x5765697221
/* A join's timeout may be short, since it leads only to a fallback. This one ends the job. */
#define LEAST_PATIENCE_MS 3000U
/* MPI takes a collective only a step further in each test. */
#define TESTS_PER_PAUSE 16

/* Ranks that went on without an agreement could wait for each other forever. */
static void insist(MPI_Comm comm, int code)
{
	if (code == MPI_SUCCESS)
		return;
	fputs("weir: MPI failed while the ranks were agreeing whether to use Weir\n", stderr);
	mpi.Abort(comm, code);
}

/* A non-blocking collective never matches a blocking one, or a message of the program's. */
void agree_that_all_are_here(unsigned int timeout_ms)
{
	unsigned int patience_ms = MAX(timeout_ms, LEAST_PATIENCE_MS);
	int64_t greetings = GREETING;
	MPI_Request request;
	int size, done = false;

	mpi.Comm_size(MPI_COMM_WORLD, &size);
	insist(MPI_COMM_WORLD, mpi.Iallreduce(MPI_IN_PLACE, &greetings, 1, MPI_INT64_T, MPI_SUM,
					      MPI_COMM_WORLD, &request));
	/* It counts pauses and not the clock, so that a job may be suspended meanwhile. */
	for (unsigned int ms = 0; !done && ms < patience_ms; ms++) {
		if (ms)
			sleep_ms(1);
		for (int i = 0; !done && i < TESTS_PER_PAUSE; i++)
			insist(MPI_COMM_WORLD, mpi.Test(&request, &done, MPI_STATUS_IGNORE));
	}
	if (done && greetings == size * GREETING)
		return;
	/* A collective cannot be cancelled, so falling back to MPI is not possible. */
	fputs("weir: cannot start: some rank has not preloaded Weir's library; give LD_PRELOAD to every program of the mpirun. If it is only slow, raise WEIR_JOIN_TIMEOUT\n",
	      stderr);
	mpi.Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

void agree_on_first(MPI_Comm comm, void *bytes, int count)
{
	insist(comm, mpi.Bcast(bytes, count, MPI_BYTE, 0, comm));
}

void agree_on_largest(MPI_Comm comm, int64_t *values, int count)
{
	insist(comm, mpi.Allreduce(MPI_IN_PLACE, values, count, MPI_INT64_T, MPI_MAX, comm));
}

int agree_count_alike(MPI_Comm comm, uint64_t value)
{
	uint64_t *values;
	int size, count = 0;

	mpi.Comm_size(comm, &size);
	values = calloc(size, sizeof(*values));
	insist(comm, values ?
			     mpi.Allgather(&value, 1, MPI_UINT64_T, values, 1, MPI_UINT64_T, comm) :
			     MPI_ERR_NO_MEM);
	for (int rank = 0; values && rank < size; rank++)
		count += values[rank] == value;
	free(values);
	return count;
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

	mpi.Comm_rank(comm, &witness.rank);
	insist(comm, mpi.Allreduce(MPI_IN_PLACE, &witness, 1, MPI_2INT, MPI_MAXLOC, comm));
	if (!witness.interest)
		return 0;

	mpi.Comm_rank(MPI_COMM_WORLD, &world_rank);
	snprintf(report.sentence, sizeof(report.sentence), "rank %d: %s", world_rank, last_error());
	insist(comm, mpi.Bcast(&report, sizeof(report), MPI_BYTE, witness.rank, comm));
	set_error("%s", report.sentence);
	return report.err;
}
