/* SPDX-License-Identifier: MIT */
/*
 * The program's MPI, found when it is first called. This library is not linked to Open MPI, because
 * preloading would then put Open MPI's names ahead of those of any other MPI that the program
 * loads.
 */
#pragma once

#include <mpi.h>
#include <stdbool.h>

/* clang-format off */
/* The functions that this library replaces. */
#define REPLACED_FUNCTIONS(X) \
	X(Allgather) X(Allreduce) X(Barrier) X(Bcast) X(Init) X(Init_thread) X(Query_thread) \
	X(Reduce) X(Reduce_scatter) X(Reduce_scatter_block)

#define OTHER_FUNCTIONS(X) \
	X(Abort) X(Add_error_code) X(Add_error_string) X(Comm_call_errhandler) \
	X(Comm_create_keyval) X(Comm_dup) X(Comm_free) X(Comm_free_keyval) X(Comm_get_attr) \
	X(Comm_get_errhandler) X(Comm_get_parent) X(Comm_group) X(Comm_rank) X(Comm_set_attr) \
	X(Comm_set_errhandler) X(Comm_size) X(Comm_test_inter) X(Errhandler_free) X(Finalize) \
	X(Group_difference) X(Group_free) X(Group_size) X(Group_translate_ranks) X(Iallreduce) \
	X(Iprobe) X(Sendrecv) X(Test) X(Type_free) X(Type_get_contents) X(Type_get_envelope) \
	X(Type_get_extent) X(Type_size) X(Type_size_x)

/* Open MPI's constants are the addresses of these variables, each with ompi_mpi_ in front. */
#define CONSTANTS(X) \
	X(2int) X(aint) X(byte) X(c_bool) X(c_double_complex) X(c_float_complex) X(comm_null) \
	X(comm_self) X(comm_world) X(count) X(cplex) X(cxx_bool) X(cxx_cplex) X(cxx_dblcplex) \
	X(datatype_null) X(dblcplex) X(dblprec) X(double) X(errors_are_fatal) X(errors_return) \
	X(float) X(int) X(int16_t) X(int32_t) X(int64_t) X(int8_t) X(integer) X(long) \
	X(long_long_int) X(offset) X(op_band) X(op_bor) X(op_bxor) X(op_land) X(op_lor) \
	X(op_lxor) X(op_max) X(op_maxloc) X(op_min) X(op_sum) X(packed) X(real) X(short) \
	X(signed_char) X(uint16_t) X(uint32_t) X(uint64_t) X(uint8_t) X(unsigned) \
	X(unsigned_char) X(unsigned_long) X(unsigned_long_long) X(unsigned_short)
/* clang-format on */

#define FUNCTION_MEMBER(name) typeof(PMPI_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
#define CONSTANT_MEMBER(name) void *ompi_mpi_##name;

/* Another MPI has only the replaced functions, to which a call's arguments may be passed on. */
extern struct mpi_library {
	REPLACED_FUNCTIONS(FUNCTION_MEMBER)
	OTHER_FUNCTIONS(FUNCTION_MEMBER)
	CONSTANTS(CONSTANT_MEMBER)
	MPI_Comm_copy_attr_function *copy_nothing;
} mpi;

/* mpi.h makes MPI_COMM_WORLD, MPI_INT and the like with this. */
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) ((type)mpi.global)

/*
 * Open MPI's Fortran bindings call the PMPI_ names. Were those left alone, a collective that one
 * rank makes from C and another from Fortran would wait in Weir and in MPI for ever.
 */
#define REPLACE_PMPI_TOO(name) extern typeof(name) P##name __attribute__((alias(#name)))

/* Fills in mpi if that is still to do, and returns whether it is Open MPI. */
bool library_load(void);
/* The file that it came from. */
const char *library_path(void);
