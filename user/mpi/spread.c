// SPDX-License-Identifier: MIT
/*
 * The collectives that only move data, or none. Each rank may describe that data with a datatype of
 * its own, so it travels as packed bytes, and nothing but their number decides who carries it.
 */
#include <stdlib.h>

#include "common/error.h"
#include "mpi/call.h"
#include "mpi/types.h"

/* Data as the program describes it. */
struct typed {
	void *start;
	int count;
	MPI_Datatype datatype;
};

static void pack(struct mpi_call *call, struct typed data, void *packed, size_t bytes)
{
	int position = 0;

	if (call->err)
		return;
	if (PMPI_Pack(data.start, data.count, data.datatype, packed, bytes, &position,
		      call->comm) ||
	    (size_t)position != bytes)
		call_abort(call, fail(EINVAL, "MPI cannot pack the data into %zu bytes", bytes));
}

static void unpack(struct mpi_call *call, const void *packed, size_t bytes, struct typed data)
{
	int position = 0;

	if (call->err)
		return;
	if (PMPI_Unpack(packed, bytes, &position, data.start, data.count, data.datatype,
			call->comm))
		call->err = fail(EINVAL, "MPI cannot unpack the data from %zu bytes", bytes);
}

static void broadcast(struct mpi_call *call, struct typed data, size_t bytes, int root)
{
	void *copy;

	if (types_is_dense(data.datatype)) {
		call_run(call, weir_broadcast(call->weir, data.start, bytes, WEIR_U8, root));
		return;
	}
	copy = call_alloc(call, bytes);
	if (call->rank == root)
		pack(call, data, copy, bytes);
	call_run(call, weir_broadcast(call->weir, copy, bytes, WEIR_U8, root));
	if (call->rank != root)
		unpack(call, copy, bytes, data);
	free(copy);
}

int MPI_Bcast(void *buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm)
{
	struct mpi_call call;
	bool valid = call_begin(&call, BCAST, comm) && root >= 0 && root < call.size &&
		     buffer != MPI_IN_PLACE;
	size_t bytes = valid ? types_packed_size(count, datatype) : 0;

	if (!call_take(&call, bytes))
		return PMPI_Bcast(buffer, count, datatype, root, comm);
	broadcast(&call, (struct typed){ buffer, count, datatype }, bytes, root);
	return call_end(&call);
}

/* One rank's part of an allgather's result, given the first's. */
static struct typed part_of(struct typed first, int rank)
{
	MPI_Aint lower, extent;

	PMPI_Type_get_extent(first.datatype, &lower, &extent);
	/* Through an integer, since the start may be MPI_BOTTOM, which is NULL. */
	first.start = (void *)((uintptr_t)first.start + extent * first.count * rank);
	return first;
}

static void allgather(struct mpi_call *call, struct typed own, struct typed first, size_t bytes)
{
	bool dense = types_is_dense(first.datatype);
	char *copy = dense ? NULL : call_alloc(call, bytes * call->size);
	char *out = dense ? first.start : copy;
	void *in = own.start;

	if (!call->err && !types_is_dense(own.datatype)) {
		in = out + bytes * call->rank;
		pack(call, own, in, bytes);
	}
	call_run(call, weir_allgather(call->weir, in, out, bytes, WEIR_U8));
	for (int rank = 0; copy && rank < call->size; rank++)
		unpack(call, copy + bytes * rank, bytes, part_of(first, rank));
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
		       bytes && (in_place || types_packed_size(sendcount, sendtype) == bytes)))
		return PMPI_Allgather(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype,
				      comm);
	allgather(&call, in_place ? part_of(first, call.rank) : sent, first, bytes);
	return call_end(&call);
}

int MPI_Barrier(MPI_Comm comm)
{
	struct mpi_call call;

	if (!call_take(&call, call_begin(&call, BARRIER, comm)))
		return PMPI_Barrier(comm);
	call_run(&call, weir_barrier(call.weir));
	return call_end(&call);
}
