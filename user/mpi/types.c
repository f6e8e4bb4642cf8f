// SPDX-License-Identifier: MIT
#include "mpi/types.h"

#include <limits.h>

#include "common/util.h"

enum family {
	SIGNED = 1 << 0,
	UNSIGNED = 1 << 1,
	REAL = 1 << 2,
	COMPLEX = 1 << 3,
	BOOLEAN = 1 << 4,
	BYTE = 1 << 5,
	INTEGER = SIGNED | UNSIGNED,
};

/* The commonest come first. MPI is asked for the widths, since some depend on its compilers. */
static enum family family_of(MPI_Datatype datatype)
{
	const struct {
		MPI_Datatype datatype;
		enum family family;
	} known[] = {
		{ MPI_DOUBLE, REAL },
		{ MPI_FLOAT, REAL },
		{ MPI_INT, SIGNED },
		{ MPI_LONG, SIGNED },
		{ MPI_LONG_LONG, SIGNED },
		{ MPI_SHORT, SIGNED },
		{ MPI_SIGNED_CHAR, SIGNED },
		{ MPI_INT8_T, SIGNED },
		{ MPI_INT16_T, SIGNED },
		{ MPI_INT32_T, SIGNED },
		{ MPI_INT64_T, SIGNED },
		{ MPI_AINT, SIGNED },
		{ MPI_OFFSET, SIGNED },
		{ MPI_COUNT, SIGNED },
		{ MPI_UNSIGNED, UNSIGNED },
		{ MPI_UNSIGNED_LONG, UNSIGNED },
		{ MPI_UNSIGNED_LONG_LONG, UNSIGNED },
		{ MPI_UNSIGNED_SHORT, UNSIGNED },
		{ MPI_UNSIGNED_CHAR, UNSIGNED },
		{ MPI_UINT8_T, UNSIGNED },
		{ MPI_UINT16_T, UNSIGNED },
		{ MPI_UINT32_T, UNSIGNED },
		{ MPI_UINT64_T, UNSIGNED },
		{ MPI_BYTE, BYTE },
		{ MPI_C_BOOL, BOOLEAN },
		{ MPI_CXX_BOOL, BOOLEAN },
		{ MPI_C_FLOAT_COMPLEX, COMPLEX },
		{ MPI_C_DOUBLE_COMPLEX, COMPLEX },
		{ MPI_CXX_FLOAT_COMPLEX, COMPLEX },
		{ MPI_CXX_DOUBLE_COMPLEX, COMPLEX },
		{ MPI_INTEGER, SIGNED },
		{ MPI_REAL, REAL },
		{ MPI_DOUBLE_PRECISION, REAL },
		{ MPI_COMPLEX, COMPLEX },
		{ MPI_DOUBLE_COMPLEX, COMPLEX },
	};

	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		if (known[i].datatype == datatype)
			return known[i].family;
	return 0;
}

/* A bool is 0 or 1, so its logical operations are the bitwise ones. An int's are not. */
static bool find_op(MPI_Op op, enum family family, enum weir_op *found)
{
	const struct {
		MPI_Op op;
		enum weir_op weir;
		unsigned int families;
	} known[] = {
		{ MPI_SUM, WEIR_SUM, INTEGER | REAL | COMPLEX },
		{ MPI_MAX, WEIR_MAX, INTEGER | REAL },
		{ MPI_MIN, WEIR_MIN, INTEGER | REAL },
		{ MPI_BAND, WEIR_BAND, INTEGER | BYTE },
		{ MPI_BOR, WEIR_BOR, INTEGER | BYTE },
		{ MPI_BXOR, WEIR_BXOR, INTEGER | BYTE },
		{ MPI_LAND, WEIR_BAND, BOOLEAN },
		{ MPI_LOR, WEIR_BOR, BOOLEAN },
		{ MPI_LXOR, WEIR_BXOR, BOOLEAN },
	};

	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		if (known[i].op == op && (known[i].families & family)) {
			*found = known[i].weir;
			return true;
		}
	return false;
}

static enum weir_type weir_type_of(enum family family, size_t width)
{
	if (family & (REAL | COMPLEX))
		return width == sizeof(float) ? WEIR_F32 : WEIR_F64;
	switch (width) {
	case 1:
		return family == SIGNED ? WEIR_I8 : WEIR_U8;
	case 2:
		return family == SIGNED ? WEIR_I16 : WEIR_U16;
	case 4:
		return family == SIGNED ? WEIR_I32 : WEIR_U32;
	default:
		return family == SIGNED ? WEIR_I64 : WEIR_U64;
	}
}

bool types_reduction(int count, MPI_Datatype datatype, MPI_Op op, struct reduction *reduction)
{
	enum family family = family_of(datatype);
	size_t parts = family == COMPLEX ? 2 : 1;
	enum weir_op weir_op;
	int size;

	if (count <= 0 || !find_op(op, family, &weir_op))
		return false;
	mpi.Type_size(datatype, &size);
	/* Fortran's types have no size in an MPI built without Fortran, and may be built wider. */
	if (!size || size / parts > sizeof(uint64_t))
		return false;
	*reduction = (struct reduction){ .type = weir_type_of(family, size / parts),
					 .op = weir_op,
					 .count = count * parts,
					 .width = size / parts };
	return true;
}

size_t types_packed_size(int count, MPI_Datatype datatype)
{
	MPI_Count size;

	if (count <= 0 || !datatype || datatype == MPI_DATATYPE_NULL)
		return 0;
	mpi.Type_size_x(datatype, &size);
	return size > 0 && size <= INT_MAX / count ? size * count : 0;
}

static int combiner_of(MPI_Datatype datatype)
{
	int integers, addresses, datatypes, combiner;

	mpi.Type_get_envelope(datatype, &integers, &addresses, &datatypes, &combiner);
	return combiner;
}

/* MPI hands out a new reference to a derived type, and none to a named one. */
static void release(MPI_Datatype datatype)
{
	if (combiner_of(datatype) != MPI_COMBINER_NAMED)
		mpi.Type_free(&datatype);
}

/* Having no gaps is not enough: other derived types can list their bytes in any order. */
bool types_is_dense(MPI_Datatype datatype)
{
	MPI_Datatype inner = datatype;
	MPI_Aint lower, extent;
	int combiner, size;

	while ((combiner = combiner_of(inner)) == MPI_COMBINER_CONTIGUOUS ||
	       combiner == MPI_COMBINER_DUP) {
		MPI_Datatype outer = inner;
		int repeats;

		mpi.Type_get_contents(outer, 1, 0, 1, &repeats, NULL, &inner);
		if (outer != datatype)
			release(outer);
	}
	if (inner != datatype)
		release(inner);
	mpi.Type_size(datatype, &size);
	mpi.Type_get_extent(datatype, &lower, &extent);
	return combiner == MPI_COMBINER_NAMED && extent == size;
}
