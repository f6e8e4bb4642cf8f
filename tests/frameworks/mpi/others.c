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
	int value = 2;

	MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_PROD, WORLD, &request);
	expect_in(NON_BLOCKING, ALLREDUCE, BY_MPI);
	check_sum(WORLD, 0, BY_WEIR);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	check(value == 1 << size, "a non-blocking product is wrong");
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

static void say_left(const char *name)
{
	printf("expected MPI_%s 0 1\n", name);
}

/* Makes a collective in all three ways. Each must give the wanted last element. */
#define THRICE(name, iname, wanted, ...)                                              \
	for (int mode = 0; mode < MODES; mode++) {                                    \
		MPI_Request request = MPI_REQUEST_NULL;                               \
                                                                                      \
		out[1] = -1;                                                          \
		if (mode == BLOCKING)                                                 \
			MPI_##name(__VA_ARGS__, ring);                                \
		else if (mode == NON_BLOCKING)                                        \
			MPI_##iname(__VA_ARGS__, ring, &request);                     \
		else if (!INIT(name)(__VA_ARGS__, ring, MPI_INFO_NULL, &request))     \
			MPI_Start(&request);                                          \
		MPI_Wait(&request, MPI_STATUS_IGNORE);                                \
		if (mode == PERSISTENT)                                               \
			MPI_Request_free(&request);                                   \
		check(out[1] == (wanted), #name " gave %d in mode %d", out[1], mode); \
		say_left((const char *[]){ #name, #iname, #name "_init" }[mode]);     \
	}

/* NOLINTBEGIN(readability-function-*): the macro is short, and used often */
/* Needs two ranks. Those that Weir has no counterpart of get their arguments, and are counted. */
CASE(other_collectives)
{
	const int rank = rank_in(WORLD), other = !rank, own = 10 * (rank + 1),
		  in[] = { own, own + 1 };
	const int ones[] = { 1, 1 }, places[] = { 0, 1 }, bytes[] = { 0, sizeof(int) };
	const MPI_Datatype ints[] = { MPI_INT, MPI_INT };
	const MPI_Aint offset = sizeof(int), start = 0;
	MPI_Comm ring;
	int out[2];

	MPI_Dist_graph_create_adjacent(WORLD, 1, &other, ones, 1, &other, ones, MPI_INFO_NULL,
				       false, &ring);
	THRICE(Allgatherv, Iallgatherv, 20, in, 1, MPI_INT, out, ones, places, MPI_INT)
	THRICE(Alltoall, Ialltoall, 20 + rank, in, 1, MPI_INT, out, 1, MPI_INT)
	THRICE(Alltoallv, Ialltoallv, 20 + rank, in, ones, places, MPI_INT, out, ones, places,
	       MPI_INT)
	THRICE(Alltoallw, Ialltoallw, 20 + rank, in, ones, bytes, ints, out, ones, bytes, ints)
	THRICE(Exscan, Iexscan, rank ? 11 : out[1], in, out, 2, MPI_INT, MPI_SUM)
	THRICE(Scan, Iscan, rank ? 32 : 11, in, out, 2, MPI_INT, MPI_SUM)
	THRICE(Gather, Igather, rank ? 20 : -1, in, 1, MPI_INT, out, 1, MPI_INT, 1)
	THRICE(Gatherv, Igatherv, rank ? 20 : -1, in, 1, MPI_INT, out, ones, places, MPI_INT, 1)
	THRICE(Scatter, Iscatter, 20 + rank, in, 1, MPI_INT, out + 1, 1, MPI_INT, 1)
	THRICE(Scatterv, Iscatterv, 20 + rank, in, ones, places, MPI_INT, out + 1, 1, MPI_INT, 1)
	THRICE(Neighbor_allgather, Ineighbor_allgather, 30 - own, in, 1, MPI_INT, out + 1, 1,
	       MPI_INT)
	THRICE(Neighbor_allgatherv, Ineighbor_allgatherv, 30 - own, in, 1, MPI_INT, out, ones, ones,
	       MPI_INT)
	THRICE(Neighbor_alltoall, Ineighbor_alltoall, 30 - own, in, 1, MPI_INT, out + 1, 1, MPI_INT)
	THRICE(Neighbor_alltoallv, Ineighbor_alltoallv, 30 - own, in, ones, places, MPI_INT, out,
	       ones, ones, MPI_INT)
	THRICE(Neighbor_alltoallw, Ineighbor_alltoallw, 30 - own, in, ones, &start, ints, out, ones,
	       &offset, ints)
	MPI_Comm_free(&ring);
}
/* NOLINTEND(readability-function-*) */

/* The test has written the choices: Weir wins blocking sums of floats from 256 bytes to 4 KiB. */
CASE(chosen)
{
	enum {
		LEAST = 256 / sizeof(float),
		BEYOND = 4096 / sizeof(float),
		/* Each counts for 64 KiB and its own size, toward 256 MiB. */
		CALLS_BEFORE_OPENING = 4081
	};
	static float values[BEYOND];
	const int counts[] = { LEAST - 1, LEAST, BEYOND - 1, BEYOND };
	MPI_Request request;
	MPI_Comm copy;

	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		MPI_Allreduce(MPI_IN_PLACE, values, counts[i], MPI_FLOAT, MPI_SUM, WORLD);
		expect(ALLREDUCE, counts[i] >= LEAST && counts[i] < BEYOND ? BY_WEIR : BY_MPI);
	}
	MPI_Allreduce(MPI_IN_PLACE, values, LEAST, MPI_FLOAT, MPI_MAX, WORLD);
	expect(ALLREDUCE, BY_MPI);
	MPI_Iallreduce(MPI_IN_PLACE, values, LEAST, MPI_FLOAT, MPI_SUM, WORLD, &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect_in(NON_BLOCKING, ALLREDUCE, BY_MPI);
	exercise(WORLD, BY_MPI);

	MPI_Comm_dup(WORLD, &copy);
	for (int i = 0; i < CALLS_BEFORE_OPENING + 2; i++) {
		MPI_Allreduce(MPI_IN_PLACE, values, LEAST, MPI_FLOAT, MPI_SUM, copy);
		expect(ALLREDUCE, i < CALLS_BEFORE_OPENING ? BY_MPI : BY_WEIR);
	}
	MPI_Comm_free(&copy);
}

/* There Weir also wins such sums of doubles that do not block. Two short lives end that. */
CASE(short_persistent_lives)
{
	static double values[256 / sizeof(double)];
	MPI_Request request;

	for (int life = 0; life < 3; life++) {
		INIT(Allreduce)
		(MPI_IN_PLACE, values, ARRAY_SIZE(values), MPI_DOUBLE, MPI_SUM, WORLD,
		 MPI_INFO_NULL, &request);
		MPI_Start(&request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		MPI_Request_free(&request);
		expect_in(PERSISTENT, ALLREDUCE, life < 2 ? BY_WEIR : BY_MPI);
	}
}

/* Two ranks make enough of the chosen calls to open a communicator of their own. */
CASE(fewer_ranks)
{
	const bool is_in = rank_in(WORLD) < 2;
	float values[256 / sizeof(float)] = { 0 };
	MPI_Comm pair;

	MPI_Comm_split(WORLD, is_in, 0, &pair);
	for (int i = 0; is_in && i < 4100; i++) {
		values[0] = (float)i;
		MPI_Allreduce(MPI_IN_PLACE, values, ARRAY_SIZE(values), MPI_FLOAT, MPI_SUM, pair);
		check(values[0] == (float)(2 * i), "sum %d is wrong", i);
	}
	MPI_Comm_free(&pair);
}
