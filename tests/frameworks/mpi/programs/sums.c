// SPDX-License-Identifier: MIT
/* For any MPI. It makes the calls that sums.f90 does, and returns 0 if their results are right. */
#include <mpi.h>
#include <stddef.h>

#define WORLD	   MPI_COMM_WORLD
#define COUNT	   20000
#define MOST_RANKS 4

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
	MPI_Finalize();
	return wrong || level != MPI_THREAD_SINGLE;
}
