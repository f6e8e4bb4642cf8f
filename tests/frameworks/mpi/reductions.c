// SPDX-License-Identifier: MIT
/* Every type and operation of every reducing collective, against arithmetic and against MPI. */
#include <math.h>

#include "frameworks/mpi/cases.h"

#define MARGIN 16 /* bytes on each side of a buffer, which must not change */

enum kind {
	INT = 1,
	UINT = 2,
	REAL = 4,
	COMPLEX = 8,
	BOOL = 16,
	BYTE = 32
};

#define EITHER(own, name) ((own) ? OWN(name) : (name))
#define NAMED(handle)	  handle, #handle

static const struct type {
	MPI_Datatype handle;
	const char *name;
	enum kind kind;
	size_t width; /* of a number, or of half a complex one */
} types[] = {
	{ NAMED(MPI_SIGNED_CHAR), INT, 1 },
	{ NAMED(MPI_SHORT), INT, sizeof(short) },
	{ NAMED(MPI_INT), INT, sizeof(int) },
	{ NAMED(MPI_LONG), INT, sizeof(long) },
	{ NAMED(MPI_LONG_LONG), INT, sizeof(long long) },
	{ NAMED(MPI_INT8_T), INT, 1 },
	{ NAMED(MPI_INT16_T), INT, 2 },
	{ NAMED(MPI_INT32_T), INT, 4 },
	{ NAMED(MPI_INT64_T), INT, 8 },
	{ NAMED(MPI_AINT), INT, sizeof(MPI_Aint) },
	{ NAMED(MPI_OFFSET), INT, sizeof(MPI_Offset) },
	{ NAMED(MPI_COUNT), INT, sizeof(MPI_Count) },
	{ NAMED(MPI_UNSIGNED_CHAR), UINT, 1 },
	{ NAMED(MPI_UNSIGNED_SHORT), UINT, sizeof(short) },
	{ NAMED(MPI_UNSIGNED), UINT, sizeof(int) },
	{ NAMED(MPI_UNSIGNED_LONG), UINT, sizeof(long) },
	{ NAMED(MPI_UNSIGNED_LONG_LONG), UINT, sizeof(long long) },
	{ NAMED(MPI_UINT8_T), UINT, 1 },
	{ NAMED(MPI_UINT16_T), UINT, 2 },
	{ NAMED(MPI_UINT32_T), UINT, 4 },
	{ NAMED(MPI_UINT64_T), UINT, 8 },
	{ NAMED(MPI_FLOAT), REAL, 4 },
	{ NAMED(MPI_DOUBLE), REAL, 8 },
	{ NAMED(MPI_C_FLOAT_COMPLEX), COMPLEX, 4 },
	{ NAMED(MPI_C_DOUBLE_COMPLEX), COMPLEX, 8 },
	{ NAMED(MPI_CXX_FLOAT_COMPLEX), COMPLEX, 4 },
	{ NAMED(MPI_CXX_DOUBLE_COMPLEX), COMPLEX, 8 },
	{ NAMED(MPI_C_BOOL), BOOL, 1 },
	{ NAMED(MPI_CXX_BOOL), BOOL, 1 },
	{ NAMED(MPI_BYTE), BYTE, 1 },
	{ NAMED(MPI_INTEGER), INT, 4 },
	{ NAMED(MPI_REAL), REAL, 4 },
	{ NAMED(MPI_DOUBLE_PRECISION), REAL, 8 },
	{ NAMED(MPI_COMPLEX), COMPLEX, 4 },
	{ NAMED(MPI_DOUBLE_COMPLEX), COMPLEX, 8 },
	{ NAMED(MPI_INTEGER1), INT, 1 },
	{ NAMED(MPI_INTEGER2), INT, 2 },
	{ NAMED(MPI_INTEGER4), INT, 4 },
	{ NAMED(MPI_INTEGER8), INT, 8 },
	{ NAMED(MPI_REAL4), REAL, 4 },
	{ NAMED(MPI_REAL8), REAL, 8 },
	{ NAMED(MPI_COMPLEX8), COMPLEX, 4 },
	{ NAMED(MPI_COMPLEX16), COMPLEX, 8 },
	{ NAMED(MPI_LOGICAL), BOOL, 4 },
};

static const struct op {
	MPI_Op handle;
	const char *name;
	unsigned int kinds;
} ops[] = {
	{ NAMED(MPI_SUM), INT | UINT | REAL | COMPLEX },
	{ NAMED(MPI_MIN), INT | UINT | REAL },
	{ NAMED(MPI_MAX), INT | UINT | REAL },
	{ NAMED(MPI_BAND), INT | UINT | BYTE },
	{ NAMED(MPI_BOR), INT | UINT | BYTE },
	{ NAMED(MPI_BXOR), INT | UINT | BYTE },
	{ NAMED(MPI_LAND), BOOL },
	{ NAMED(MPI_LOR), BOOL },
	{ NAMED(MPI_LXOR), BOOL },
};

struct trial {
	enum collective collective;
	const struct type *type;
	const struct op *op;
	int count, root;
	bool in_place;
	size_t in_skew, out_skew; /* from an aligned address */
};

/* Wide enough for every integer type, and for the sums. */
typedef __int128 number;

static number draw(const struct type *type, int rank, size_t index)
{
	uint64_t bits = mix_bits(index * 64 + rank);
	int unused = 64 - 8 * type->width;

	switch (type->kind) {
	case BOOL:
		return bits & 1;
	case REAL:
	case COMPLEX:
		return (int)(bits % 200001) - 100000;
	case INT:
		return (int64_t)bits >> unused;
	default:
		return bits >> unused;
	}
}

/* Floats are whole multiples of a unit, so sums are exact, and neighbours' units are far apart. */
static void store(const struct type *type, void *place, size_t index, number value)
{
	double wide = ldexp((double)value, (int)(index * 37 % 120) - 60);
	float narrow = (float)wide;

	if (type->kind & (REAL | COMPLEX))
		memcpy(place, type->width == 4 ? (void *)&narrow : &wide, type->width);
	else
		memcpy(place, &value, type->width);
}

static number combine(MPI_Op op, number a, number b)
{
	if (op == MPI_SUM)
		return a + b;
	if (op == MPI_MIN || op == MPI_MAX)
		return (a < b) == (op == MPI_MIN) ? a : b;
	if (op == MPI_BAND || op == MPI_LAND)
		return a & b;
	return op == MPI_BOR || op == MPI_LOR ? a | b : a ^ b;
}

static number exact(const struct trial *trial, size_t index)
{
	number result = draw(trial->type, 0, index);

	for (int rank = size_of(WORLD) - 1; rank > 0; rank--)
		result = combine(trial->op->handle, result, draw(trial->type, rank, index));
	return result;
}

/* Open MPI 4.1 compares these two with the wrong signedness, and their twins rightly. */
static MPI_Datatype trusted_twin(MPI_Datatype type)
{
	return type == MPI_UNSIGNED_LONG ? MPI_UINT64_T : type == MPI_OFFSET ? MPI_INT64_T : type;
}

/* MPICH 4.0's least and greatest of unsigned values differ from arithmetic's. */
static bool is_mpi_right(const struct trial *trial)
{
#ifdef MPICH
	if (trial->type->kind == UINT)
		return trial->op->handle != MPI_MIN && trial->op->handle != MPI_MAX;
#endif
	(void)trial;
	return true;
}

static void reduce(const struct trial *trial, bool reference, const void *in, void *out)
{
	MPI_Datatype type = reference ? trusted_twin(trial->type->handle) : trial->type->handle;
	MPI_Op op = trial->op->handle;
	int counts[64], count = trial->count;

	for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
		counts[i] = count;
	if (trial->collective == ALLREDUCE)
		EITHER(reference, MPI_Allreduce)(in, out, count, type, op, WORLD);
	else if (trial->collective == REDUCE)
		EITHER(reference, MPI_Reduce)(in, out, count, type, op, trial->root, WORLD);
	else if (trial->collective == REDUCE_SCATTER)
		EITHER(reference, MPI_Reduce_scatter)(in, out, counts, type, op, WORLD);
	else
		EITHER(reference, MPI_Reduce_scatter_block)(in, out, count, type, op, WORLD);
}

static void compare(const struct trial *trial, const char *what, const void *got,
		    const void *wanted, size_t bytes)
{
	check(!memcmp(got, wanted, bytes), "%s is wrong in collective %d%s, the %s of %d %s", what,
	      trial->collective, trial->in_place ? " in place" : "", trial->op->name, trial->count,
	      trial->type->name);
}

static void run(const struct trial *trial)
{
	const struct type *type = trial->type;
	bool scatters = trial->collective >= REDUCE_SCATTER_BLOCK;
	int rank = rank_in(WORLD);
	bool receives = trial->collective != REDUCE || rank == trial->root;
	size_t part = trial->count * (type->kind == COMPLEX ? 2 : 1);
	size_t all = scatters ? part * size_of(WORLD) : part;
	size_t first = scatters ? part * rank : 0, bytes = all * type->width + 2 * MARGIN;
	char *values = new_noise(bytes, 1), *by_mpi = new_noise(bytes, 1),
	     *in = new_noise(bytes, 1);
	char *got = new_noise(bytes, 2), *wanted = new_noise(bytes, 2);
	size_t in_at = MARGIN + trial->in_skew, out_at = MARGIN + trial->out_skew;

	for (size_t i = 0; i < all; i++)
		store(type, values + i * type->width, i, draw(type, rank, i));
	memcpy(in + in_at, values, all * type->width);
	if (trial->in_place && receives) {
		memcpy(got + out_at, values, all * type->width);
		memcpy(wanted + out_at, values, all * type->width);
	}
	for (size_t i = 0; receives && i < part; i++)
		store(type, wanted + out_at + i * type->width, first + i, exact(trial, first + i));

	reduce(trial, false, trial->in_place && receives ? MPI_IN_PLACE : in + in_at, got + out_at);
	reduce(trial, true, values, by_mpi);
	compare(trial, "the result", got, wanted, bytes);
	compare(trial, "the input", in + in_at, values, all * type->width);
	if (receives && is_mpi_right(trial))
		compare(trial, "MPI's result", by_mpi, got + out_at, part * type->width);
	free(values);
	free(by_mpi);
	free(in);
	free(got);
	free(wanted);
}

/* The ranks share the count and the root, but each has its own alignment. */
static void run_variants(const struct type *type, const struct op *op, uint64_t seed)
{
	static const int counts[] = { 3, 1601 };

	for (int i = 0; i < 4 * (int)ARRAY_SIZE(counts); i++) {
		uint64_t shared = mix_bits(seed * 8 + i);
		int more = i % 4 == REDUCE ? EAGER_BYTES / type->width : 0;
		uint64_t own = mix_bits(shared + rank_in(WORLD));
		const struct trial trial = { .collective = i % 4,
					     .type = type,
					     .op = op,
					     .count = counts[i / 4] + more,
					     .root = (shared >> 1) % size_of(WORLD),
					     .in_place = shared & 1,
					     .in_skew = own % 4 == 0,
					     .out_skew = own / 4 % 4 == 0 };

		run(&trial);
		expect(trial.collective, BY_WEIR);
	}
}

CASE(reductions)
{
	for (size_t type = 0; type < ARRAY_SIZE(types); type++)
		for (size_t op = 0; op < ARRAY_SIZE(ops); op++)
			if (ops[op].kinds & types[type].kind)
				run_variants(&types[type], &ops[op], type * ARRAY_SIZE(ops) + op);
}

/* Sums that must be rounded, and values that are not finite, beside neighbours of any size. */
CASE(rounding)
{
	enum {
		COUNT = 3000
	};
	static float in[COUNT], got[COUNT], first[COUNT];
	static double wide[COUNT], sum[COUNT], largest[COUNT];
	int rank = rank_in(WORLD), size = size_of(WORLD);

	for (int i = 0; i < COUNT; i++)
		in[i] = ldexpf((float)(int32_t)mix_bits(i * 64 + rank), i * 37 % 120 - 90);
	in[10] = rank ? 1 : NAN;
	in[20] = rank ? 1 : -INFINITY;
	in[30] = rank ? INFINITY : -INFINITY;
	for (int i = 0; i < COUNT; i++) {
		wide[i] = in[i];
		largest[i] = fabsf(in[i]);
	}
	MPI_Allreduce(in, got, COUNT, MPI_FLOAT, MPI_SUM, WORLD);
	expect(ALLREDUCE, BY_WEIR);
	OWN(MPI_Allreduce)(wide, sum, COUNT, MPI_DOUBLE, MPI_SUM, WORLD);
	OWN(MPI_Allreduce)(MPI_IN_PLACE, largest, COUNT, MPI_DOUBLE, MPI_MAX, WORLD);
	memcpy(first, got, sizeof(got));
	OWN(MPI_Bcast)(first, COUNT, MPI_FLOAT, 0, WORLD);
	for (int i = 0; i < COUNT; i++) {
		double bound = ldexp(size * size * largest[i], -29) + ldexp(fabs(sum[i]), -23);

		check(isnan(sum[i]) ? isnan(got[i]) :
		      isinf(sum[i]) ? got[i] == sum[i] :
				      fabs(got[i] - sum[i]) <= bound && got[i] == first[i],
		      "element %d is %a, and not %a", i, got[i], sum[i]);
	}
}
