// SPDX-License-Identifier: MIT
/*
 * The collectives that only move data, or none. Each rank may describe that data with a datatype of
 * its own, so it travels as packed bytes, and nothing but their number decides who carries it.
 */
#include <stdlib.h>

#include "mpi/call.h"
#include "mpi/comms.h"
#include "mpi/copy.h"
#include "mpi/types.h"

static struct typed packed(void *start, size_t bytes)
{
	return (struct typed){ start, (int)bytes, MPI_PACKED };
}

/* Whether libweir can work on the program's own buffer. */
static bool is_usable(struct typed data)
{
	return types_is_dense(data.datatype) && !copy_is_needed(data.start);
}

static void broadcast(struct mpi_call *call, struct typed data, size_t bytes, int root)
{
	void *copy;

	if (is_usable(data)) {
		call_run(call, weir_broadcast(call->weir, data.start, bytes, WEIR_U8, root));
		return;
	}
	copy = call_alloc(call, bytes);
	if (call->rank == root)
		copy_typed(call, packed(copy, bytes), data);
	call_run(call, weir_broadcast(call->weir, copy, bytes, WEIR_U8, root));
	if (call->rank != root)
		copy_typed(call, data, packed(copy, bytes));
	free(copy);
}

int MPI_Bcast(void *buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm)
{
	struct mpi_call call;
	bool valid = call_begin(&call, BCAST, comm) && root >= 0 && root < call.size &&
		     buffer != MPI_IN_PLACE;
	size_t bytes = valid ? types_packed_size(count, datatype) : 0;

	if (!call_take(&call, bytes > EAGER_BYTES && comms_take_size(bytes)))
		return mpi.Bcast(buffer, count, datatype, root, comm);
	broadcast(&call, (struct typed){ buffer, count, datatype }, bytes, root);
	return call_end(&call);
}

/* One rank's part of an allgather's result, given the first's. */
static struct typed part_of(struct typed first, int rank)
{
	MPI_Aint lower, extent;

	mpi.Type_get_extent(first.datatype, &lower, &extent);
	/* Through an integer, since the start may be MPI_BOTTOM, which is NULL. */
	first.start = (void *)((uintptr_t)first.start + extent * first.count * rank);
	return first;
}

static void allgather(struct mpi_call *call, struct typed own, struct typed first, size_t bytes)
{
	bool usable = is_usable(first);
	char *copy = usable ? NULL : call_alloc(call, bytes * call->size);
	char *out = usable ? first.start : copy;
	void *in = own.start;

	if (!call->err && !is_usable(own)) {
		in = out + bytes * call->rank;
		copy_typed(call, packed(in, bytes), own);
	}
	call_run(call, weir_allgather(call->weir, in, out, bytes, WEIR_U8));
	for (int rank = 0; copy && rank < call->size; rank++)
		copy_typed(call, part_of(first, rank), packed(copy + bytes * rank, bytes));
	free(copy);
}

int MPI_Allgather(const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf,
		  int recvcount, MPI_Datatype recvtype, MPI_Comm comm)
{
	const struct typed sent = { (void *)sendbuf, sendcount, sendtype };
	const struct typed first = { recvbuf, recvcount, recvtype };
	bool in_place = sendbuf == MPI_IN_PLACE;
	struct mpi_call call;
	bool valid = call_begin(&call, ALLGATHER, comm) && recvbuf != MPI_IN_PLACE;
	size_t bytes = valid ? types_packed_size(recvcount, recvtype) : 0;

	if (!call_take(&call,
		       bytes && comms_take_size(0) &&
			       (in_place || types_packed_size(sendcount, sendtype) == bytes)))
		return mpi.Allgather(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype,
				     comm);
	allgather(&call, in_place ? part_of(first, call.rank) : sent, first, bytes);
	return call_end(&call);
}

int MPI_Barrier(MPI_Comm comm)
{
	struct mpi_call call;

	if (!call_take(&call, call_begin(&call, BARRIER, comm) && comms_take_size(0)))
		return mpi.Barrier(comm);
	call_run(&call, weir_barrier(call.weir));
	return call_end(&call);
}

REPLACE_PMPI_TOO(MPI_Bcast);
REPLACE_PMPI_TOO(MPI_Allgather);
REPLACE_PMPI_TOO(MPI_Barrier);
