/* SPDX-License-Identifier: MIT */
/*
 * The program's MPI, found when it is first called. This library is not linked to one, because
 * preloading would then put that one's names ahead of those of the MPI that the program loads. It
 * is compiled once with Open MPI's header and once with MPICH's, since their handles differ.
 */
#pragma once

#include <stdatomic.h>

#include "mpi/arguments.h"

/* The functions of MPI 4 whose names end in _c. */
#if MPI_VERSION >= 4 || (defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION >= 6)
#define HAS_LARGE_COUNTS 1
#define LARGEST(name)	 name##_c
#else
#define HAS_LARGE_COUNTS 0
#define LARGEST(name)	 name
#endif

/* clang-format off */
#define FUNCTIONS(X) \
	X(Abort) X(Add_error_class) X(Add_error_code) X(Add_error_string) \
	X(Allgather) X(Allreduce) X(Barrier) X(Bcast) \
	X(Cart_create) X(Cart_sub) X(Comm_call_errhandler) X(Comm_create) X(Comm_create_group) \
	X(Comm_create_keyval) X(Comm_dup) X(Comm_free) X(Comm_free_keyval) X(Comm_get_attr) \
	X(Comm_get_errhandler) X(Comm_get_parent) X(Comm_group) X(Comm_rank) X(Comm_set_attr) \
	X(Comm_set_errhandler) X(Comm_size) X(Comm_split) X(Comm_split_type) X(Comm_test_inter) \
	X(Dist_graph_create) X(Dist_graph_create_adjacent) X(Errhandler_free) X(Finalize) \
	X(Get_library_version) X(Graph_create) X(Grequest_complete) X(Grequest_start) X(Group_free) \
	X(Group_translate_ranks) X(Iallgather) X(Iallreduce) X(Ibarrier) X(Ibcast) X(Init) \
	X(Init_thread) X(Intercomm_merge) X(Iprobe) X(Ireduce) X(Ireduce_scatter) \
	X(Ireduce_scatter_block) X(Reduce) X(Reduce_scatter) X(Reduce_scatter_block) X(Request_free) \
	X(Request_get_status) X(Start) X(Startall) X(Status_set_cancelled) X(Status_set_elements) \
	X(Test) X(Testall) X(Testany) X(Testsome) X(Type_commit) X(Type_contiguous) X(Type_free) \
	X(Type_get_extent) X(Type_size_x) X(Wait) X(Waitall) X(Waitany) X(Waitsome) \
	X(LARGEST(Sendrecv)) X(LARGEST(Type_get_contents)) X(LARGEST(Type_get_envelope))

#ifdef OPEN_MPI
/* Open MPI's constants are the addresses of these variables, each with ompi_mpi_ in front. */
#define CONSTANTS(X) \
	X(2int) X(aint) X(byte) X(c_bool) X(c_double_complex) X(c_float_complex) X(comm_null) \
	X(comm_self) X(comm_world) X(complex16) X(complex8) X(count) X(cplex) X(cxx_bool) \
	X(cxx_cplex) X(cxx_dblcplex) X(datatype_null) X(dblcplex) X(dblprec) X(double) \
	X(errors_are_fatal) X(errors_return) X(float) X(int) X(int16_t) X(int32_t) X(int64_t) \
	X(int8_t) X(integer) X(integer1) X(integer2) X(integer4) X(integer8) X(logical) X(long) \
	X(long_long_int) X(offset) X(op_band) X(op_bor) X(op_bxor) X(op_land) X(op_lor) \
	X(op_lxor) X(op_max) X(op_maxloc) X(op_min) X(op_sum) X(packed) X(real) X(real4) X(real8) \
	X(short) X(signed_char) X(uint16_t) X(uint32_t) X(uint64_t) X(uint8_t) X(unsigned) \
	X(unsigned_char) X(unsigned_long) X(unsigned_long_long) X(unsigned_short)

/* mpi.h makes MPI_COMM_WORLD, MPI_INT and the like with this. */
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) ((type)mpi.global)
#else
#define CONSTANTS(X)
#endif
/* clang-format on */

#define PMPI_OF(name) PMPI_##name
#define FUNCTION_MEMBER(name)                                              \
	typeof(PMPI_OF(name)) *name; /* NOLINT(bugprone-macro-parentheses) \
				      */
#define CONSTANT_MEMBER(name) void *ompi_mpi_##name;

extern struct mpi_library {
	atomic_bool is_loaded;
	/* What serial builds link to in MPI's place. It has few functions, and Weir calls none. */
	bool is_stand_in;
	void *collectives[COLLECTIVES][MODES][2]; /* with int counts, and with large ones */
	FUNCTIONS(FUNCTION_MEMBER)
	CONSTANTS(CONSTANT_MEMBER)
	void *ompi_request_null;
} mpi;

/*
 * The Fortran bindings call the PMPI_ names. Were those left alone, a collective that one rank
 * makes from C and another from Fortran would wait in Weir and in MPI for ever.
 */
#define REPLACE_PMPI_TOO(name) extern typeof(name) P##name __attribute__((alias(#name)))

void library_load_slowly(void);

/* Fills in mpi if that is still to do. Ends the program if this library is for another MPI. */
static inline void library_load(void)
{
	if (!atomic_load_explicit(&mpi.is_loaded, memory_order_acquire))
		library_load_slowly();
}

/* MPI's own function of that name, such as "MPI_Wait", or NULL. */
void *library_function(const char *name);
/* The file that it came from. */
const char *library_path(void);
