// SPDX-License-Identifier: MIT
/* Calls that Weir must leave to MPI. */
#include "frameworks/mpi/cases.h"

/* Associative, but not commutative. */
static void keep_first(void *in, void *inout, int *count, MPI_Datatype *type)
{
	(void)type;
	memcpy(inout, in, *count * sizeof(int));
}

static int reduced(int value, MPI_Op op)
{
	MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, op, WORLD);
	expect(ALLREDUCE, BY_MPI);
	return value;
}

static void try_operations(int rank, int size)
{
	int located[] = { -rank, rank };
	long double wide = 1;
	MPI_Op own;

	check(reduced(2, MPI_PROD) == 1 << size, "a product is wrong");
	check(reduced(1 << rank, MPI_LAND) == 1, "the logical and of ints is wrong");
	MPI_Op_create(keep_first, false, &own);
	check(reduced(rank + 7, own) == 7, "a user's operation is wrong");
	MPI_Op_free(&own);

	MPI_Allreduce(MPI_IN_PLACE, located, 1, MPI_2INT, MPI_MINLOC, WORLD);
	expect(ALLREDUCE, BY_MPI);
	check(located[1] == size - 1, "MINLOC is wrong");
	MPI_Reduce(rank ? &wide : MPI_IN_PLACE, &wide, 1, MPI_LONG_DOUBLE, MPI_SUM, 0, WORLD);
	expect(REDUCE, BY_MPI);
	check(rank || wide == size, "a sum of long doubles is wrong");
}

static void try_counts(int rank, int size)
{
	int counts[64] = { 1, 2 }, values[] = { 1, 2, 3 };

	MPI_Reduce_scatter(MPI_IN_PLACE, values, counts, MPI_INT, MPI_SUM, WORLD);
	expect(REDUCE_SCATTER, BY_MPI);
	check(rank > 1 || values[0] == (rank + 1) * size, "an uneven scatter is wrong");

	MPI_Allreduce(NULL, NULL, 0, MPI_INT, MPI_SUM, WORLD);
	expect(ALLREDUCE, BY_MPI);
	MPI_Bcast(NULL, 0, MPI_INT, 0, WORLD);
	expect(BCAST, BY_MPI);
}

/* MPI's own collective is in flight across one of Weir's. */
static void try_non_blocking(int size)
{
	MPI_Request request;
	int value = 1;

	MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD, &request);
	check_sum(WORLD, 0, BY_WEIR);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	check(value == size, "a non-blocking sum is wrong");
}

CASE(other_reductions)
{
	try_operations(rank_in(WORLD), size_of(WORLD));
	try_counts(rank_in(WORLD), size_of(WORLD));
	try_non_blocking(size_of(WORLD));
	exercise(MPI_COMM_SELF, BY_MPI);
}

static void refused(enum collective collective, int code, int wanted)
{
	int class;

	MPI_Error_class(code, &class);
	check(class == wanted, "collective %d gave class %d, and not %d", collective, class,
	      wanted);
	expect(collective, BY_MPI);
}

/* They get MPI's own error classes. */
CASE(bad_arguments)
{
	int in[64] = { 0 }, out[64];

	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	refused(ALLREDUCE, MPI_Allreduce(in, out, -1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_COUNT);
	refused(ALLREDUCE, MPI_Allreduce(in, out, 1, MPI_FLOAT, MPI_BOR, WORLD), MPI_ERR_OP);
	refused(ALLREDUCE, MPI_Allreduce(in, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD),
		MPI_ERR_BUFFER);
	refused(REDUCE, MPI_Reduce(in, out, 1, MPI_INT, MPI_SUM, 99, WORLD), MPI_ERR_ROOT);
	refused(REDUCE_SCATTER, MPI_Reduce_scatter(in, out, NULL, MPI_INT, MPI_SUM, WORLD),
		MPI_ERR_COUNT);
	refused(BCAST, MPI_Bcast(in, 1, MPI_DATATYPE_NULL, 0, WORLD), MPI_ERR_TYPE);
	refused(BCAST, MPI_Bcast(in, 1, MPI_INT, -5, WORLD), MPI_ERR_ROOT);
	refused(ALLGATHER, MPI_Allgather(in, -1, MPI_INT, out, 1, MPI_INT, WORLD), MPI_ERR_COUNT);
	refused(BARRIER, MPI_Barrier(MPI_COMM_NULL), MPI_ERR_COMM);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

/* Where all ranks share a host, and there is no box. */
CASE(one_host)
{
	const int large = (8 << 20) / sizeof(int), size = size_of(WORLD);
	int *ints = calloc(large, sizeof(*ints));
	double *doubles = calloc(large, sizeof(*doubles));
	float small = 1;

	check(ints && doubles, "out of memory");
	MPI_Allreduce(MPI_IN_PLACE, &small, 1, MPI_FLOAT, MPI_SUM, WORLD);
	expect(ALLREDUCE, BY_WEIR);
	ints[0] = 1;
	for (int count = large - 1; count <= large; count++) {
		MPI_Allreduce(MPI_IN_PLACE, ints, count, MPI_INT, MPI_SUM, WORLD);
		expect(ALLREDUCE, count == large ? BY_WEIR : BY_MPI);
		MPI_Bcast(ints, count, MPI_INT, 0, WORLD);
		expect(BCAST, count == large ? BY_WEIR : BY_MPI);
	}
	check(small == size && ints[0] == size * size, "a sum is wrong");
	MPI_Allreduce(MPI_IN_PLACE, doubles, large, MPI_DOUBLE, MPI_SUM, WORLD);
	expect(ALLREDUCE, BY_MPI);
	MPI_Allgather(MPI_IN_PLACE, 0, MPI_DOUBLE, doubles, large / size, MPI_DOUBLE, WORLD);
	expect(ALLGATHER, BY_MPI);
	MPI_Barrier(WORLD);
	expect(BARRIER, BY_MPI);
	free(ints);
	free(doubles);
}
