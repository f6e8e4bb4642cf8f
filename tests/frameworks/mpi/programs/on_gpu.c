// SPDX-License-Identifier: MIT
/* Each collective gives the same bytes with buffers on a GPU, on some ranks or all, as without. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu.h"

#define WORLD	   MPI_COMM_WORLD
#define COUNT	   20000
#define MOST_RANKS 4

enum call {
	ALLREDUCE,
	REDUCE,
	REDUCE_SCATTER_BLOCK,
	REDUCE_SCATTER,
	ALLGATHER,
	ALLGATHER_STRIDED,
	BCAST,
	BCAST_STRIDED,
	CALLS
};

static MPI_Datatype strided;
static int rank;

static void make_call(enum call call, const void *in, void *out, bool in_place)
{
	const int counts[MOST_RANKS] = { COUNT, COUNT, COUNT, COUNT };

	in = in_place && (call != REDUCE || rank == 1) ? MPI_IN_PLACE : in;
	if (call == ALLREDUCE)
		MPI_Allreduce(in, out, COUNT, MPI_FLOAT, MPI_SUM, WORLD);
	else if (call == REDUCE)
		MPI_Reduce(in, out, COUNT, MPI_FLOAT, MPI_SUM, 1, WORLD);
	else if (call == REDUCE_SCATTER_BLOCK)
		MPI_Reduce_scatter_block(in, out, COUNT, MPI_FLOAT, MPI_MAX, WORLD);
	else if (call == REDUCE_SCATTER)
		MPI_Reduce_scatter(in, out, counts, MPI_FLOAT, MPI_SUM, WORLD);
	else if (call == ALLGATHER)
		MPI_Allgather(in, COUNT, MPI_FLOAT, out, COUNT, MPI_FLOAT, WORLD);
	else if (call == ALLGATHER_STRIDED)
		MPI_Allgather(in, 1, strided, out, 1, strided, WORLD);
	else if (call == BCAST)
		MPI_Bcast(out, COUNT, MPI_FLOAT, 1, WORLD);
	else
		MPI_Bcast(out, 1, strided, 1, WORLD);
}

static void compare(enum call call, bool in_place, bool in_on_gpu, bool out_on_gpu)
{
	static float in[2 * MOST_RANKS * COUNT], got[2 * MOST_RANKS * COUNT],
		wanted[2 * MOST_RANKS * COUNT];
	void *out;

	for (size_t i = 0; i < sizeof(in) / sizeof(*in); i++) {
		in[i] = (float)(i * (rank + 2) % 1001);
		got[i] = wanted[i] = (float)(i * (rank + 7) % 997);
	}
	out = out_on_gpu ? gpu_upload(got, sizeof(got)) : got;
	make_call(call, in_on_gpu ? gpu_upload(in, sizeof(in)) : in, out, in_place);
	if (out_on_gpu)
		gpu_download(got, out, sizeof(got));
	make_call(call, in, wanted, in_place);
	if (memcmp((char *)got, (char *)wanted, sizeof(got)) != 0) {
		fprintf(stderr, "rank %d: call %d is wrong\n", rank, call);
		MPI_Abort(WORLD, 3);
	}
}

int main(void)
{
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Type_vector(COUNT, 1, 2, MPI_FLOAT, &strided);
	MPI_Type_commit(&strided);
	for (enum call call = 0; call < CALLS; call++)
		for (int in_place = 0; in_place < 2; in_place++) {
			compare(call, in_place, true, true);
			/* In turn, each rank has neither buffer there, one, the other, and both. */
			for (int turn = rank; turn < rank + 4; turn++)
				compare(call, in_place, turn & 1, turn & 2);
		}
	return MPI_Finalize();
}
