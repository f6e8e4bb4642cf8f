// SPDX-License-Identifier: MIT
/* Open MPI. mpirun's options choose the algorithm. */
#include <mpi.h>
#include <stdlib.h>

#include "bench/peers/peer.h"

static MPI_Op add_bf16;
static struct peer_place place;

/* NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature */
static void apply_bf16(void *in, void *inout, int *count, MPI_Datatype *type)
{
	(void)type;
	peer_add_bf16(inout, inout, in, *count);
}

struct peer_place peer_open(const char *algorithm)
{
	(void)algorithm;
	MPI_Init(NULL, NULL);
	MPI_Op_create(apply_bf16, 1, &add_bf16);
	MPI_Comm_rank(MPI_COMM_WORLD, &place.rank);
	MPI_Comm_size(MPI_COMM_WORLD, &place.size);
	return place;
}

/* Open MPI has a ring for this form, and none for MPI_Reduce_scatter_block. */
static void reduce_scatter(void *values, int segment)
{
	int *counts = calloc(place.size, sizeof(*counts));

	for (int rank = 0; counts && rank < place.size; rank++)
		counts[rank] = segment;
	MPI_Reduce_scatter(MPI_IN_PLACE, values, counts, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
	free(counts);
}

void peer_call(enum peer_collective collective, void *values, size_t count, enum peer_type type)
{
	MPI_Datatype datatype = type == PEER_F32 ? MPI_FLOAT : MPI_UINT16_T;
	MPI_Op op = type == PEER_F32 ? MPI_SUM : add_bf16;
	int whole = (int)count, segment = whole / place.size;

	switch (collective) {
	case PEER_ALLREDUCE:
		MPI_Allreduce(MPI_IN_PLACE, values, whole, datatype, op, MPI_COMM_WORLD);
		break;
	case PEER_REDUCE:
		MPI_Reduce(place.rank ? values : MPI_IN_PLACE, place.rank ? NULL : values, whole,
			   datatype, op, 0, MPI_COMM_WORLD);
		break;
	case PEER_REDUCE_SCATTER:
		reduce_scatter(values, segment);
		break;
	case PEER_ALLGATHER:
		MPI_Allgather(MPI_IN_PLACE, 0, datatype, values, segment, datatype, MPI_COMM_WORLD);
		break;
	case PEER_BROADCAST:
		MPI_Bcast(values, whole, datatype, 0, MPI_COMM_WORLD);
		break;
	}
}

void peer_barrier(void)
{
	MPI_Barrier(MPI_COMM_WORLD);
}

void peer_close(void)
{
	MPI_Finalize();
}
