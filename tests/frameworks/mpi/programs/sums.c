// SPDX-License-Identifier: MIT
/* For any MPI. It makes the calls that sums.f90 does, and returns 0 if their results are right. */
#include <mpi.h>
#include <stddef.h>
#if MPI_VERSION >= 4
#define ALLREDUCE_INIT MPI_Allreduce_init
#else
#include <mpi-ext.h>
#define ALLREDUCE_INIT MPIX_Allreduce_init
#endif

#define WORLD	   MPI_COMM_WORLD
#define COUNT	   20000
#define MOST_RANKS 4

static int use_requests(int rank, int size)
{
	int everyone = rank != 1, all[MOST_RANKS];
	double sum = rank + 1;
	MPI_Request requests[3];

	MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_REAL8, MPI_SUM, WORLD, &requests[0]);
	MPI_Iallgather(&rank, 1, MPI_INTEGER, all, 1, MPI_INTEGER, WORLD, &requests[1]);
	ALLREDUCE_INIT(MPI_IN_PLACE, &everyone, 1, MPI_LOGICAL, MPI_LAND, WORLD, MPI_INFO_NULL,
		       &requests[2]);
	MPI_Start(&requests[2]);
	for (int i = 0; i < 3; i++)
		MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
	MPI_Request_free(&requests[2]);
	return 2 * sum != size * (size + 1) || everyone || all[size - 1] != size - 1;
}

int main(void)
{
	static float values[COUNT];
	int rank, size, level, own[MOST_RANKS], all[MOST_RANKS], ones[MOST_RANKS], wrong = 0;

	MPI_Init(NULL, NULL);
	MPI_Query_thread(&level);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &size);
	values[0] = (float)rank + 1;
	MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_REAL, MPI_MAX, WORLD);
	MPI_Reduce(rank ? values : MPI_IN_PLACE, values, COUNT, MPI_REAL, MPI_SUM, 0, WORLD);
	MPI_Bcast(values, COUNT, MPI_REAL, 0, WORLD);
	wrong |= values[0] != (float)(size * size);
	MPI_Allgather(&rank, 1, MPI_INTEGER, all, 1, MPI_INTEGER, WORLD);
	MPI_Reduce_scatter_block(all, own, 1, MPI_INTEGER, MPI_SUM, WORLD);
	wrong |= own[0] != rank * size;
	for (int i = 0; i < size; i++)
		ones[i] = 1;
	MPI_Reduce_scatter(all, own, ones, MPI_INTEGER, MPI_MAX, WORLD);
	wrong |= own[0] != rank;
	MPI_Barrier(WORLD);
	wrong |= use_requests(rank, size);
	MPI_Finalize();
	return wrong || level != MPI_THREAD_SINGLE;
}
