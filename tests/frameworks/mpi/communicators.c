// SPDX-License-Identifier: MIT
/* Communicators other than the world. */
#include "frameworks/mpi/cases.h"

void check_sum(MPI_Comm comm, int salt, enum carrier carrier)
{
	int size = size_of(comm), value = salt + rank_in(comm);

	MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm);
	expect(ALLREDUCE, carrier);
	check(value == size * salt + size * (size - 1) / 2, "a sum of %d ranks is wrong", size);
}

/* These two are Weir's only if they are long. */
static void exercise_roots(MPI_Comm comm, enum carrier carrier)
{
	const int count = EAGER_BYTES / sizeof(int) + 1, root = size_of(comm) - 1;
	const size_t bytes = count * sizeof(int);
	void *got = new_noise(bytes, rank_in(WORLD)), *wanted = new_noise(bytes, rank_in(WORLD));
	void *in = new_noise(bytes, 100 + rank_in(WORLD));

	MPI_Bcast(got, count, MPI_INT, root, comm);
	OWN(MPI_Bcast)(wanted, count, MPI_INT, root, comm);
	expect(BCAST, carrier);
	check(!memcmp(got, wanted, bytes), "a broadcast to %d ranks is wrong", root + 1);
	MPI_Reduce(in, rank_in(comm) == root ? got : NULL, count, MPI_INT, MPI_SUM, root, comm);
	OWN(MPI_Reduce)(in, wanted, count, MPI_INT, MPI_SUM, root, comm);
	expect(REDUCE, carrier);
	check(!memcmp(got, wanted, bytes), "a reduce of %d ranks is wrong", root + 1);
	free(in);
	free(got);
	free(wanted);
}

void exercise(MPI_Comm comm, enum carrier carrier)
{
	int own = rank_in(WORLD) + 1;
	int in[128], ones[128], got[130] = { 0 }, wanted[130] = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(in); i++) {
		in[i] = own * (i + 1);
		ones[i] = 1;
	}
	check_sum(comm, 5, carrier);
	exercise_roots(comm, carrier);
	MPI_Reduce_scatter_block(in, got, 1, MPI_INT, MPI_SUM, comm);
	MPI_Reduce_scatter(in, got + 1, ones, MPI_INT, MPI_MAX, comm);
	MPI_Allgather(in, 1, MPI_INT, got + 2, 1, MPI_INT, comm);
	MPI_Barrier(comm);
	expect(REDUCE_SCATTER_BLOCK, carrier);
	expect(REDUCE_SCATTER, carrier);
	expect(ALLGATHER, carrier);
	expect(BARRIER, carrier);

	OWN(MPI_Reduce_scatter_block)(in, wanted, 1, MPI_INT, MPI_SUM, comm);
	OWN(MPI_Reduce_scatter)(in, wanted + 1, ones, MPI_INT, MPI_MAX, comm);
	OWN(MPI_Allgather)(in, 1, MPI_INT, wanted + 2, 1, MPI_INT, comm);
	check(!memcmp(got, wanted, sizeof(got)), "a collective of %d ranks is wrong",
	      size_of(comm));
}

static void exercise_and_free(MPI_Comm comm)
{
	if (comm == MPI_COMM_NULL)
		return;
	exercise(comm, BY_WEIR);
	MPI_Comm_free(&comm);
}

/* Needs four ranks. */
CASE(communicators)
{
	MPI_Comm reversed, copy, some, grid, row, column;
	MPI_Group world, group;

	MPI_Comm_split(WORLD, 0, -rank_in(WORLD), &reversed);
	exercise(reversed, BY_WEIR);
	/* A copy must not share what its original has, and so survives it. */
	MPI_Comm_dup(reversed, &copy);
	exercise_and_free(reversed);
	exercise_and_free(copy);

	MPI_Comm_group(WORLD, &world);
	MPI_Group_incl(world, 3, (int[]){ 3, 0, 2 }, &group);
	MPI_Comm_create(WORLD, group, &some);
	MPI_Group_free(&group);
	MPI_Group_free(&world);
	exercise_and_free(some);

	/* These are left for MPI_Finalize. */
	MPI_Cart_create(WORLD, 2, (int[]){ 2, 2 }, (int[]){ 0, 0 }, true, &grid);
	MPI_Cart_sub(grid, (int[]){ 0, 1 }, &row);
	MPI_Cart_sub(grid, (int[]){ 1, 0 }, &column);
	for (int i = 0; i < 3; i++) {
		exercise(row, BY_WEIR);
		exercise(column, BY_WEIR);
		exercise(WORLD, BY_WEIR);
	}
}

CASE(inter_communicators)
{
	int side = rank_in(WORLD) % 2, sum;
	MPI_Comm half, inter, merged;

	MPI_Comm_split(WORLD, side, 0, &half);
	MPI_Intercomm_create(half, 0, WORLD, !side, 0, &inter);
	MPI_Allreduce(&side, &sum, 1, MPI_INT, MPI_MAX, inter);
	expect(ALLREDUCE, BY_MPI);
	check(sum == !side, "an inter-communicator's result is not the other side's");
	MPI_Intercomm_merge(inter, side, &merged);
	exercise_and_free(merged);
	MPI_Comm_free(&inter);
	MPI_Comm_free(&half);
}

void pause_for_test(void)
{
	OWN(MPI_Barrier)(WORLD);
	if (rank_in(WORLD) == 0) {
		puts("ready");
		getchar();
	}
	OWN(MPI_Barrier)(WORLD);
}

/* The test takes away what new communicators need. Those that are open go on. */
CASE(no_more_subsets)
{
	MPI_Comm copies[3];

	for (size_t i = 0; i < ARRAY_SIZE(copies); i++)
		MPI_Comm_dup(WORLD, &copies[i]);
	exercise(copies[0], BY_WEIR);
	pause_for_test();
	exercise(copies[1], BY_MPI);
	exercise(copies[2], BY_MPI);
	exercise(copies[0], BY_WEIR);
	exercise(WORLD, BY_WEIR);
}
