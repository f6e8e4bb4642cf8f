// SPDX-License-Identifier: MIT
/* Broadcast and allgather, where each rank lays the same ints out in its own way. */
#include "frameworks/mpi/cases.h"

enum shape {
	PLAIN,
	NESTED,
	STRIDED,
	SWAPPED,
	NESTED_SWAPPED,
	PADDED,
	SHIFTED,
	SHAPES
};

struct layout {
	MPI_Datatype type;
	int count;
};

/* A layout of an even number of ints, which spans at most four times their size. */
static struct layout new_layout(enum shape shape, int ints)
{
	struct layout layout = { .count = ints / 2 };
	MPI_Datatype inner;

	switch (shape) {
	case PLAIN:
		return (struct layout){ MPI_INT, ints };
	case NESTED:
		MPI_Type_contiguous(2, MPI_INT, &inner);
		MPI_Type_dup(inner, &layout.type);
		MPI_Type_free(&inner);
		break;
	case STRIDED:
		MPI_Type_vector(ints, 1, 3, MPI_INT, &layout.type);
		layout.count = 1;
		break;
	case SWAPPED:
		MPI_Type_create_indexed_block(2, 1, (int[]){ 1, 0 }, MPI_INT, &layout.type);
		break;
	case NESTED_SWAPPED:
		MPI_Type_create_indexed_block(2, 1, (int[]){ 1, 0 }, MPI_INT, &inner);
		MPI_Type_contiguous(ints / 2, inner, &layout.type);
		MPI_Type_free(&inner);
		layout.count = 1;
		break;
	case PADDED:
		MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &layout.type);
		layout.count = ints;
		break;
	default:
		MPI_Type_create_indexed_block(1, 2, (int[]){ 1 }, MPI_INT, &layout.type);
	}
	MPI_Type_commit(&layout.type);
	return layout;
}

static void free_layout(struct layout *layout)
{
	if (layout->type != MPI_INT)
		MPI_Type_free(&layout->type);
}

/* Whole buffers are compared, so a write into a gap shows too. Odd ranks' are unaligned. */
static void compare(struct layout sent, struct layout received, size_t bytes, int root)
{
	int rank = rank_in(WORLD), skew = rank % 2, width;
	char *in = new_noise(bytes, 100 + rank);
	char *got = new_noise(bytes, rank), *wanted = new_noise(bytes, rank);

	MPI_Bcast(got + skew, received.count, received.type, root, WORLD);
	OWN(MPI_Bcast)(wanted + skew, received.count, received.type, root, WORLD);
	MPI_Type_size(received.type, &width);
	expect(BCAST, received.count * width > EAGER_BYTES ? BY_WEIR : BY_MPI);
	check(!memcmp(got, wanted, bytes), "a broadcast from %d is wrong", root);

	MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, got + skew, received.count, received.type,
		      WORLD);
	OWN(MPI_Allgather)
	(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, wanted + skew, received.count, received.type, WORLD);
	expect(ALLGATHER, BY_WEIR);
	check(!memcmp(got, wanted, bytes), "an allgather in place is wrong");

	MPI_Allgather(in + skew, sent.count, sent.type, got, received.count, received.type, WORLD);
	OWN(MPI_Allgather)
	(in + skew, sent.count, sent.type, wanted, received.count, received.type, WORLD);
	expect(ALLGATHER, BY_WEIR);
	check(!memcmp(got, wanted, bytes), "an allgather is wrong");
	free(in);
	free(got);
	free(wanted);
}

static void try_shapes(int ints)
{
	int rank = rank_in(WORLD), size = size_of(WORLD);

	for (int i = 0; i < SHAPES * SHAPES; i++) {
		struct layout sent = new_layout((i / SHAPES + rank) % SHAPES, ints);
		struct layout received = new_layout((i + 2 * rank) % SHAPES, ints);

		compare(sent, received, 4 * sizeof(int) * ints * size, i % size);
		free_layout(&sent);
		free_layout(&received);
	}
}

/* Some of these have gaps, though they are not derived. */
static void try_named_types(void)
{
	const MPI_Datatype named[] = { MPI_CHAR, MPI_DOUBLE, MPI_DOUBLE_INT, MPI_SHORT_INT };

	for (size_t i = 0; i < ARRAY_SIZE(named); i++) {
		const struct layout layout = { named[i], EAGER_BYTES + 1 };

		compare(layout, layout, 32 * layout.count * size_of(WORLD), 0);
	}
}

/* The root sends packed data, and the others receive at absolute addresses. */
static void try_addresses(void)
{
	enum {
		HALF = EAGER_BYTES / sizeof(int)
	};
	static int values[2][HALF] = { { 11 }, { 22 } }, packed[2 * HALF];
	int position = 0;
	MPI_Aint addresses[2];
	MPI_Datatype absolute;

	MPI_Get_address(&values[1], &addresses[0]);
	MPI_Get_address(&values[0], &addresses[1]);
	MPI_Type_create_hindexed_block(2, HALF, addresses, MPI_INT, &absolute);
	MPI_Type_commit(&absolute);
	MPI_Pack(values, 2 * HALF, MPI_INT, packed, sizeof(packed), &position, WORLD);
	if (rank_in(WORLD) == 0) {
		MPI_Bcast(packed, position, MPI_PACKED, 0, WORLD);
	} else {
		MPI_Bcast(MPI_BOTTOM, 1, absolute, 0, WORLD);
		check(values[0][0] == 22 && values[1][0] == 11,
		      "a broadcast to MPI_BOTTOM is wrong");
	}
	expect(BCAST, BY_WEIR);
	MPI_Type_free(&absolute);
}

CASE(layouts)
{
	try_shapes(2);
	try_shapes(EAGER_BYTES / sizeof(int) + 2);
	try_named_types();
	try_addresses();
}
