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

#define MOST_KNOWN 48
/* As many as MPI can copy in one message. */
#define MOST_PACKED_BYTES (HAS_LARGE_COUNTS ? INT64_MAX : INT_MAX)

static bool is_datatype(MPI_Datatype datatype)
{
	return datatype && datatype != MPI_DATATYPE_NULL;
}

/* The older function refuses a type that was made with large counts. */
static int combiner_of(MPI_Datatype datatype)
{
	int combiner;
#if HAS_LARGE_COUNTS
	MPI_Count integers, addresses, counts, datatypes;

	mpi.Type_get_envelope_c(datatype, &integers, &addresses, &counts, &datatypes, &combiner);
#else
	int integers, addresses, datatypes;

	mpi.Type_get_envelope(datatype, &integers, &addresses, &datatypes, &combiner);
#endif
	return combiner;
}

/* MPI's named types that Weir can combine. Every call looks here, so the commonest come first. */
static struct known_type {
	MPI_Datatype datatype;
	enum family family;
	MPI_Count size;
} known_types[MOST_KNOWN];
static size_t known_count;

/* MPI is asked for the sizes, since some depend on its compilers. */
void types_start(void)
{
	const struct {
		MPI_Datatype datatype;
		enum family family;
	} named[] = {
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
		{ MPI_LOGICAL, BOOLEAN },
#ifdef MPI_REAL8 /* Open MPI has these only if it was built with Fortran. */
		{ MPI_REAL8, REAL },
		{ MPI_REAL4, REAL },
		{ MPI_INTEGER8, SIGNED },
		{ MPI_INTEGER4, SIGNED },
		{ MPI_INTEGER2, SIGNED },
		{ MPI_INTEGER1, SIGNED },
		{ MPI_COMPLEX16, COMPLEX },
		{ MPI_COMPLEX8, COMPLEX },
#endif
	};

	_Static_assert(ARRAY_SIZE(named) <= MOST_KNOWN, "the table has no room for all types");
	for (size_t i = 0; i < ARRAY_SIZE(named); i++) {
		struct known_type type = { named[i].datatype, named[i].family, 0 };

		if (!is_datatype(type.datatype))
			continue;
		mpi.Type_size_x(type.datatype, &type.size);
		known_types[known_count++] = type;
	}
}

static struct known_type look_up(MPI_Datatype datatype)
{
	struct known_type type = { datatype, 0, 0 };
	int combiner;

	for (size_t i = 0; i < known_count; i++)
		if (known_types[i].datatype == datatype)
			return known_types[i];
	if (!is_datatype(datatype))
		return type;
	combiner = combiner_of(datatype);
	type.family = combiner == MPI_COMBINER_F90_REAL	   ? REAL :
		      combiner == MPI_COMBINER_F90_COMPLEX ? COMPLEX :
		      combiner == MPI_COMBINER_F90_INTEGER ? SIGNED :
							     0;
	mpi.Type_size_x(datatype, &type.size);
	return type;
}

/* A bool or a LOGICAL has one value for true, so its logical operations are bitwise. An int's are
 * not. */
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

bool types_reduction(struct typed data, MPI_Op op, struct reduction *reduction)
{
	const struct known_type type = look_up(data.datatype);
	const size_t parts = type.family == COMPLEX ? 2 : 1, width = type.size / parts;
	enum weir_op weir_op;

	/* Fortran's types have no size in an MPI built without Fortran, and may be built wider. */
	if (data.count <= 0 || !width || width > sizeof(uint64_t) ||
	    !find_op(op, type.family, &weir_op))
		return false;
	*reduction = (struct reduction){ .type = weir_type_of(type.family, width),
					 .op = weir_op,
					 .count = data.count * parts,
					 .width = width };
	return true;
}

size_t types_packed_size(struct typed data)
{
	MPI_Count size, bytes;

	if (data.count <= 0 || !is_datatype(data.datatype))
		return 0;
	mpi.Type_size_x(data.datatype, &size);
	if (size <= 0 || __builtin_mul_overflow(size, data.count, &bytes))
		return 0;
	return bytes <= MOST_PACKED_BYTES ? bytes : 0;
}

/* Such a type is never freed, and lists its bytes in order. */
static bool is_predefined(int combiner)
{
	return combiner == MPI_COMBINER_NAMED || combiner == MPI_COMBINER_F90_REAL ||
	       combiner == MPI_COMBINER_F90_COMPLEX || combiner == MPI_COMBINER_F90_INTEGER;
}

/* Not by MPI_Type_dup, which would call the program's functions that copy attributes. */
void types_hold(MPI_Datatype *datatype)
{
	if (is_predefined(combiner_of(*datatype)))
		return;
	mpi.Type_contiguous(1, *datatype, datatype);
	mpi.Type_commit(datatype);
}

void types_release(MPI_Datatype datatype)
{
	if (!is_predefined(combiner_of(datatype)))
		mpi.Type_free(&datatype);
}

/* The type that a contiguous type or a duplicate was made of, to be released. */
static MPI_Datatype inner_type(MPI_Datatype outer)
{
	MPI_Datatype inner;
	int repeats;
#if HAS_LARGE_COUNTS
	MPI_Count large_repeats;

	mpi.Type_get_contents_c(outer, 1, 0, 1, 1, &repeats, NULL, &large_repeats, &inner);
#else
	mpi.Type_get_contents(outer, 1, 0, 1, &repeats, NULL, &inner);
#endif
	return inner;
}

/* Having no gaps is not enough: other derived types can list their bytes in any order. */
bool types_is_dense(MPI_Datatype datatype)
{
	MPI_Datatype inner = datatype;
	MPI_Aint lower, extent;
	MPI_Count size;
	int combiner;

	while ((combiner = combiner_of(inner)) == MPI_COMBINER_CONTIGUOUS ||
	       combiner == MPI_COMBINER_DUP) {
		MPI_Datatype outer = inner;

		inner = inner_type(outer);
		if (outer != datatype)
			types_release(outer);
	}
	if (inner != datatype)
		types_release(inner);
	mpi.Type_size_x(datatype, &size);
	mpi.Type_get_extent(datatype, &lower, &extent);
	return is_predefined(combiner) && extent == size;
}
