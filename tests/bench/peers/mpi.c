// SPDX-License-Identifier: MIT
/* Open MPI. mpirun's options choose the algorithm. */
#include <mpi.h>

#include "bench/peers/peer.h"

static MPI_Op add_bf16;

/* NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature */
static void apply_bf16(void *in, void *inout, int *count, MPI_Datatype *type)
{
	(void)type;
	peer_add_bf16(inout, inout, in, *count);
}

struct peer_place peer_open(const char *algorithm)
{
	struct peer_place place;

	(void)algorithm;
	MPI_Init(NULL, NULL);
	MPI_Op_create(apply_bf16, 1, &add_bf16);
	MPI_Comm_rank(MPI_COMM_WORLD, &place.rank);
	MPI_Comm_size(MPI_COMM_WORLD, &place.size);
	return place;
}

void peer_allreduce(void *values, size_t count, enum peer_type type)
{
	MPI_Allreduce(MPI_IN_PLACE, values, (int)count, type == PEER_F32 ? MPI_FLOAT : MPI_UINT16_T,
		      type == PEER_F32 ? MPI_SUM : add_bf16, MPI_COMM_WORLD);
}

void peer_barrier(void)
{
	MPI_Barrier(MPI_COMM_WORLD);
}

void peer_close(void)
{
	MPI_Finalize();
}
