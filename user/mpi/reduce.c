// SPDX-License-Identifier: MIT
/* The collectives that combine values. */
#include <stdlib.h>

#include "mpi/call.h"
#include "mpi/comms.h"
#include "mpi/copy.h"
#include "mpi/types.h"

/* The buffers that libweir gets: the program's own if it can use them, and otherwise copies. */
struct buffers {
	const void *in;
	void *out;
	void *in_copy, *out_copy;
	void *result; /* where the program wants it */
	size_t result_bytes;
};

/* MPI takes buffers at any address, and on a GPU. libweir does not. */
static bool is_usable(const void *buffer, const struct reduction *reduction)
{
	return !((uintptr_t)buffer & (reduction->width - 1)) && !copy_is_needed(buffer);
}

/*
 * A sum of floats must have the same bits wherever the ranks run, so Weir takes one of any size. Of
 * the other reductions on one host, it is surely faster only with a large allreduce, and not if
 * that sums doubles.
 */
static bool is_worth_taking(const struct mpi_call *call, const struct reduction *what)
{
	const bool gains_with_size =
		call->collective == ALLREDUCE && (what->op != WEIR_SUM || what->type != WEIR_F64);

	return (what->op == WEIR_SUM && what->type == WEIR_F32) ||
	       comms_take_size(gains_with_size ? what->count * what->width : 0);
}

/* result is NULL on a rank that gets none. The input has so many parts of the result's size. */
static struct buffers stage(struct mpi_call *call, const struct reduction *reduction,
			    const void *input, void *result, size_t parts)
{
	size_t bytes = reduction->count * reduction->width;
	struct buffers buffers = { .in = input == MPI_IN_PLACE ? result : input,
				   .out = result,
				   .result = result,
				   .result_bytes = bytes };

	if (!is_usable(buffers.in, reduction)) {
		buffers.in_copy = call_alloc(call, parts * bytes);
		copy_bytes(call, buffers.in_copy, buffers.in, parts * bytes);
		buffers.in = buffers.in_copy;
	}
	/* In place, MPI scatters to the start of the input, and libweir to the rank's own part. */
	if (!is_usable(result, reduction) || (parts > 1 && call->rank && buffers.in == result))
		buffers.out = buffers.out_copy = call_alloc(call, bytes);
	return buffers;
}

static int finish(struct mpi_call *call, const struct buffers *buffers)
{
	if (buffers->out_copy)
		copy_bytes(call, buffers->result, buffers->out_copy, buffers->result_bytes);
	free(buffers->in_copy);
	free(buffers->out_copy);
	return call_end(call);
}

int MPI_Allreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
		  MPI_Comm comm)
{
	struct reduction what = { 0 };
	struct buffers buffers;
	struct mpi_call call;
	bool suitable = call_begin(&call, ALLREDUCE, comm) && recvbuf != MPI_IN_PLACE &&
			types_reduction(count, datatype, op, &what) &&
			is_worth_taking(&call, &what);

	if (!call_take(&call, suitable))
		return mpi.Allreduce(sendbuf, recvbuf, count, datatype, op, comm);
	buffers = stage(&call, &what, sendbuf, recvbuf, 1);
	call_run(&call, weir_allreduce(call.weir, buffers.in, buffers.out, what.count, what.type,
				       what.op));
	return finish(&call, &buffers);
}

int MPI_Reduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
	       int root, MPI_Comm comm)
{
	struct reduction what = { 0 };
	struct buffers buffers;
	struct mpi_call call;
	bool suitable = call_begin(&call, REDUCE, comm) && root >= 0 && root < call.size &&
			(call.rank == root ? recvbuf : sendbuf) != MPI_IN_PLACE &&
			types_reduction(count, datatype, op, &what) &&
			what.count * what.width > EAGER_BYTES && is_worth_taking(&call, &what);

	if (!call_take(&call, suitable))
		return mpi.Reduce(sendbuf, recvbuf, count, datatype, op, root, comm);
	buffers = stage(&call, &what, sendbuf, call.rank == root ? recvbuf : NULL, 1);
	call_run(&call, weir_reduce(call.weir, buffers.in, buffers.out, what.count, what.type,
				    what.op, root));
	return finish(&call, &buffers);
}

static int reduce_scatter(struct mpi_call *call, const struct reduction *what, const void *sendbuf,
			  void *recvbuf)
{
	struct buffers buffers = stage(call, what, sendbuf, recvbuf, call->size);

	call_run(call, weir_reduce_scatter(call->weir, buffers.in, buffers.out, what->count,
					   what->type, what->op));
	return finish(call, &buffers);
}

int MPI_Reduce_scatter_block(const void *sendbuf, void *recvbuf, int recvcount,
			     MPI_Datatype datatype, MPI_Op op, MPI_Comm comm)
{
	struct reduction what = { 0 };
	struct mpi_call call;
	bool suitable = call_begin(&call, REDUCE_SCATTER_BLOCK, comm) && recvbuf != MPI_IN_PLACE &&
			types_reduction(recvcount, datatype, op, &what) &&
			is_worth_taking(&call, &what);

	if (!call_take(&call, suitable))
		return mpi.Reduce_scatter_block(sendbuf, recvbuf, recvcount, datatype, op, comm);
	return reduce_scatter(&call, &what, sendbuf, recvbuf);
}

static bool all_equal(const int *counts, int size)
{
	for (int i = 1; i < size; i++)
		if (counts[i] != counts[0])
			return false;
	return true;
}

int MPI_Reduce_scatter(const void *sendbuf, void *recvbuf, const int recvcounts[],
		       MPI_Datatype datatype, MPI_Op op, MPI_Comm comm)
{
	struct reduction what = { 0 };
	struct mpi_call call;
	bool suitable = call_begin(&call, REDUCE_SCATTER, comm) && recvbuf != MPI_IN_PLACE &&
			recvcounts && all_equal(recvcounts, call.size) &&
			types_reduction(recvcounts[0], datatype, op, &what) &&
			is_worth_taking(&call, &what);

	if (!call_take(&call, suitable))
		return mpi.Reduce_scatter(sendbuf, recvbuf, recvcounts, datatype, op, comm);
	return reduce_scatter(&call, &what, sendbuf, recvbuf);
}

REPLACE_PMPI_TOO(MPI_Allreduce);
REPLACE_PMPI_TOO(MPI_Reduce);
REPLACE_PMPI_TOO(MPI_Reduce_scatter_block);
REPLACE_PMPI_TOO(MPI_Reduce_scatter);
