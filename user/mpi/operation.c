// SPDX-License-Identifier: MIT
#include "mpi/operation.h"

#include <stdlib.h>

#include "common/error.h"
#include "mpi/copy.h"
#include "mpi/progress.h"

#define BAD_ARGUMENTS "its arguments are bad"

static MPI_Count count_for(const struct arguments *arguments, int rank)
{
	return arguments->counts       ? arguments->counts[rank] :
	       arguments->large_counts ? arguments->large_counts[rank] :
					 arguments->received.count;
}

/* Each rank may describe such data with a datatype of its own, so it travels as packed bytes. */
static bool only_moves_data(enum collective collective)
{
	return collective == BCAST || collective == ALLGATHER;
}

const char *operation_describe(const struct arguments *arguments, struct reduction *what)
{
	const enum collective collective = arguments->collective;
	struct typed data = arguments->received;

	*what = (struct reduction){ .type = WEIR_U8, .width = 1 };
	if (collective >= CARRIED_COLLECTIVES)
		return "Weir has no such collective";
	if (collective == BARRIER)
		return NULL;
#ifdef OPEN_MPI
	/* Open MPI 5's Fortran binding takes this one's request for its own kind, and writes past
	 * ours. */
	if (collective == REDUCE_SCATTER && arguments->mode == NON_BLOCKING)
		return "Open MPI needs a request of its own for it";
#endif
	data.count = count_for(arguments, 0);
	if (only_moves_data(collective))
		what->count = types_packed_size(data);
	else if (data.count > 0 && !types_reduction(data, arguments->op, what))
		return "Weir does not have its operation for its datatype";
	if (!what->count)
		return "it has no data, or more than MPI can pack";
	if ((collective == BCAST || collective == REDUCE) &&
	    what->count * what->width <= EAGER_BYTES)
		return "with 64 KiB or less, programs rely on its returning before all ranks have called";
	return NULL;
}

const char *operation_place(struct operation *operation)
{
	const struct arguments *arguments = &operation->arguments;
	const bool in_place = arguments->sent.start == MPI_IN_PLACE;
	int is_inter;

	if (!arguments->comm || arguments->comm == MPI_COMM_NULL)
		return BAD_ARGUMENTS;
	mpi.Comm_test_inter(arguments->comm, &is_inter);
	mpi.Comm_rank(arguments->comm, &operation->rank);
	mpi.Comm_size(arguments->comm, &operation->size);
	if (is_inter || operation->size == 1)
		return "its communicator has one rank, or is an inter-communicator";
	if (arguments->root < 0 || arguments->root >= operation->size)
		return BAD_ARGUMENTS;
	if (arguments->collective == REDUCE && operation->rank != arguments->root ?
		    in_place :
		    arguments->received.start == MPI_IN_PLACE)
		return BAD_ARGUMENTS;
	if (arguments->collective == ALLGATHER && !in_place &&
	    types_packed_size(arguments->sent) != operation->what.count)
		return BAD_ARGUMENTS;
	for (int rank = 1; arguments->collective == REDUCE_SCATTER && rank < operation->size;
	     rank++)
		if (count_for(arguments, rank) != count_for(arguments, 0))
			return "its counts are not all equal";
	return NULL;
}

static size_t part_bytes(const struct operation *operation)
{
	return operation->what.count * operation->what.width;
}

static int allocate(void **memory, size_t bytes)
{
	*memory = malloc(bytes);
	return *memory ? 0 : fail(ENOMEM, "no memory for a copy of %zu bytes", bytes);
}

/* MPI takes buffers at any address, and on a GPU. libweir does not. */
static bool is_usable(const void *buffer, size_t width)
{
	return !((uintptr_t)buffer & (width - 1)) && !copy_is_needed(buffer);
}

static int stage_reduction(struct operation *operation)
{
	const struct arguments *arguments = &operation->arguments;
	const enum collective collective = arguments->collective;
	const bool scatters = collective == REDUCE_SCATTER || collective == REDUCE_SCATTER_BLOCK;
	const size_t bytes = part_bytes(operation),
		     in_bytes = scatters ? operation->size * bytes : bytes;
	void *result = collective == REDUCE && operation->rank != arguments->root ?
			       NULL :
			       arguments->received.start;
	void *input = arguments->sent.start == MPI_IN_PLACE ? result : arguments->sent.start;
	int err = 0;

	if (!is_usable(input, operation->what.width))
		err = allocate(&operation->in_copy, in_bytes) ?:
			      copy_bytes(operation->in_copy, input, in_bytes);
	operation->in = operation->in_copy ?: input;
	/* In place, MPI scatters to the start of the input, and libweir to the rank's own part. */
	if (!is_usable(result, operation->what.width) ||
	    (scatters && operation->rank && operation->in == result))
		err = err ?: allocate(&operation->out_copy, bytes);
	operation->out = operation->out_copy ?: result;
	return err;
}

static bool is_as_if_packed(struct typed data)
{
	return types_is_dense(data.datatype) && !copy_is_needed(data.start);
}

/* One rank's part of an allgather's result, in the program's buffer and in libweir's. */
static struct typed program_part(const struct operation *operation, int rank)
{
	struct typed part = operation->arguments.received;
	MPI_Aint lower, extent;

	mpi.Type_get_extent(part.datatype, &lower, &extent);
	/* Through an integer, since the start may be MPI_BOTTOM, which is NULL. */
	part.start = (void *)((uintptr_t)part.start + extent * part.count * rank);
	return part;
}

static struct typed packed_part(const struct operation *operation, int rank)
{
	const size_t bytes = part_bytes(operation);

	return (struct typed){ operation->out + bytes * rank, (MPI_Count)bytes, MPI_PACKED };
}

static int stage_output(struct operation *operation, int parts)
{
	const struct typed received = operation->arguments.received;
	int err = is_as_if_packed(received) ?
			  0 :
			  allocate(&operation->out_copy, parts * part_bytes(operation));

	operation->out = operation->out_copy ?: received.start;
	return err;
}

static int stage_broadcast(struct operation *operation)
{
	int err = stage_output(operation, 1);

	if (operation->out_copy && operation->rank == operation->arguments.root)
		return copy_typed(packed_part(operation, 0), operation->arguments.received);
	return err;
}

static int stage_allgather(struct operation *operation)
{
	struct typed own = operation->arguments.sent;
	int err = stage_output(operation, operation->size);

	if (own.start == MPI_IN_PLACE)
		own = program_part(operation, operation->rank);
	operation->in = own.start;
	if (err || is_as_if_packed(own))
		return err;
	operation->in = packed_part(operation, operation->rank).start;
	return copy_typed(packed_part(operation, operation->rank), own);
}

int operation_stage(struct operation *operation)
{
	switch (operation->arguments.collective) {
	case BARRIER:
		return 0;
	case BCAST:
		return stage_broadcast(operation);
	case ALLGATHER:
		return stage_allgather(operation);
	default:
		return stage_reduction(operation);
	}
}

int operation_submit(const struct operation *operation, struct weir_comm *weir,
		     struct weir_work **work)
{
	const struct reduction what = operation->what;
	const int root = operation->arguments.root;
	void *in = operation->in, *out = operation->out;

	switch (operation->arguments.collective) {
	case BARRIER:
		return weir_ibarrier(weir, work);
	case BCAST:
		return weir_ibroadcast(weir, out, what.count, what.type, root, work);
	case ALLGATHER:
		return weir_iallgather(weir, in, out, what.count, what.type, work);
	case ALLREDUCE:
		return weir_iallreduce(weir, in, out, what.count, what.type, what.op, work);
	case REDUCE:
		return weir_ireduce(weir, in, out, what.count, what.type, what.op, root, work);
	default:
		return weir_ireduce_scatter(weir, in, out, what.count, what.type, what.op, work);
	}
}

static int copy_out(const struct operation *operation)
{
	const struct arguments *arguments = &operation->arguments;
	int err = 0;

	switch (arguments->collective) {
	case BCAST:
		return operation->rank == arguments->root ?
			       0 :
			       copy_typed(arguments->received, packed_part(operation, 0));
	case ALLGATHER:
		for (int rank = 0; !err && rank < operation->size; rank++)
			err = copy_typed(program_part(operation, rank),
					 packed_part(operation, rank));
		return err;
	default:
		return copy_bytes(arguments->received.start, operation->out, part_bytes(operation));
	}
}

int operation_finish(struct operation *operation, int err)
{
	if (!err && operation->out_copy)
		err = copy_out(operation);
	free(operation->in_copy);
	free(operation->out_copy);
	operation->in_copy = operation->out_copy = NULL;
	return err;
}

int operation_run(struct operation *operation, struct weir_comm *weir)
{
	struct weir_work *work = NULL;
	int err = operation_stage(operation);

	/* Only this rank knows, and the others must not wait for it. */
	if (err)
		weir_comm_abort(weir);
	err = err ?: operation_submit(operation, weir, &work) ?: progress_await(work);
	/* Programs take it that what was sent before a barrier has come in after it, as with MPI's.
	 */
	if (operation->arguments.collective == BARRIER)
		progress_poll();
	return operation_finish(operation, err);
}
