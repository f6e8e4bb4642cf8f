// SPDX-License-Identifier: MIT
/*
 * The functions that replace MPI's collectives: blocking, non-blocking and persistent, each with
 * int and with large counts. They are made from one table, and differ only in their signatures.
 */
#include "mpi/call.h"

/*
 * A signature has its parameters, for a type of counts and a type of displacements; their names;
 * and what struct arguments is to hold of them. All end in the communicator, which is added below.
 */
/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define NO_DATA_PARAMETERS(Count, Place)
#define NO_DATA_NAMES
#define NO_DATA_FIELDS

#define REDUCTION_PARAMETERS(Count, Place) \
	const void *sendbuf, void *recvbuf, Count count, MPI_Datatype datatype, MPI_Op op,
#define REDUCTION_NAMES sendbuf, recvbuf, count, datatype, op,
#define REDUCTION_FIELDS \
	.sent.start = (void *)sendbuf, .received = { recvbuf, count, datatype }, .op = op,

#define TO_ROOT_PARAMETERS(Count, Place) REDUCTION_PARAMETERS(Count, Place) int root,
#define TO_ROOT_NAMES REDUCTION_NAMES root,
#define TO_ROOT_FIELDS REDUCTION_FIELDS .root = root,

#define IN_PARTS_PARAMETERS(Count, Place) \
	const void *sendbuf, void *recvbuf, const Count recvcounts[], MPI_Datatype datatype, MPI_Op op,
#define IN_PARTS_NAMES sendbuf, recvbuf, recvcounts, datatype, op,
#define IN_PARTS_FIELDS \
	.sent.start = (void *)sendbuf, .received = { recvbuf, 0, datatype }, .op = op, \
	.counts = _Generic(recvcounts, const int *: recvcounts, default: NULL), \
	.large_counts = _Generic(recvcounts, const MPI_Count *: recvcounts, default: NULL),

#define FROM_ROOT_PARAMETERS(Count, Place) void *buffer, Count count, MPI_Datatype datatype, int root,
#define FROM_ROOT_NAMES buffer, count, datatype, root,
#define FROM_ROOT_FIELDS .received = { buffer, count, datatype }, .root = root,

#define SENT(Count) const void *sendbuf, Count sendcount, MPI_Datatype sendtype,
#define RECEIVED(Count) void *recvbuf, Count recvcount, MPI_Datatype recvtype,
#define SENT_PARTS(Count, Place) const void *sendbuf, const Count sendcounts[], const Place sdispls[],
#define RECEIVED_PARTS(Count, Place) void *recvbuf, const Count recvcounts[], const Place rdispls[],

#define EXCHANGE_PARAMETERS(Count, Place) SENT(Count) RECEIVED(Count)
#define EXCHANGE_NAMES sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype,
#define EXCHANGE_FIELDS \
	.sent = { (void *)sendbuf, sendcount, sendtype }, .received = { recvbuf, recvcount, recvtype },

#define ROOTED_EXCHANGE_PARAMETERS(Count, Place) EXCHANGE_PARAMETERS(Count, Place) int root,
#define ROOTED_EXCHANGE_NAMES EXCHANGE_NAMES root,
#define ROOTED_EXCHANGE_FIELDS

#define ALLGATHERV_PARAMETERS(Count, Place) \
	SENT(Count) RECEIVED_PARTS(Count, Place) MPI_Datatype recvtype,
#define ALLGATHERV_NAMES sendbuf, sendcount, sendtype, recvbuf, recvcounts, rdispls, recvtype,
#define ALLGATHERV_FIELDS

#define GATHERV_PARAMETERS(Count, Place) ALLGATHERV_PARAMETERS(Count, Place) int root,
#define GATHERV_NAMES ALLGATHERV_NAMES root,
#define GATHERV_FIELDS

#define SCATTERV_PARAMETERS(Count, Place) \
	SENT_PARTS(Count, Place) MPI_Datatype sendtype, RECEIVED(Count) int root,
#define SCATTERV_NAMES sendbuf, sendcounts, sdispls, sendtype, recvbuf, recvcount, recvtype, root,
#define SCATTERV_FIELDS

#define ALLTOALLV_PARAMETERS(Count, Place) \
	SENT_PARTS(Count, Place) MPI_Datatype sendtype, RECEIVED_PARTS(Count, Place) MPI_Datatype recvtype,
#define ALLTOALLV_NAMES sendbuf, sendcounts, sdispls, sendtype, recvbuf, recvcounts, rdispls, recvtype,
#define ALLTOALLV_FIELDS

#define ALLTOALLW_PARAMETERS(Count, Place) \
	SENT_PARTS(Count, Place) const MPI_Datatype sendtypes[], \
	RECEIVED_PARTS(Count, Place) const MPI_Datatype recvtypes[],
#define ALLTOALLW_NAMES sendbuf, sendcounts, sdispls, sendtypes, recvbuf, recvcounts, rdispls, recvtypes,
#define ALLTOALLW_FIELDS

#define NEIGHBOR_ALLTOALLW_PARAMETERS(Count, Place) ALLTOALLW_PARAMETERS(Count, MPI_Aint)
#define NEIGHBOR_ALLTOALLW_NAMES ALLTOALLW_NAMES
#define NEIGHBOR_ALLTOALLW_FIELDS

#define ARGUMENTS(which, how, ...) \
	(struct arguments){ .collective = which, .mode = how, .comm = comm, __VA_ARGS__ }

/* The first function is apart so that the second needs no stack frame, and is a jump. */
#define DEFINE(name, which, how, is_large, parameters, names, request, ...) \
	int MPI_##name parameters; \
	static __attribute__((noinline)) int look_at_##name parameters \
	{ \
		const struct arguments arguments = ARGUMENTS(which, how, __VA_ARGS__); \
		int code; \
		\
		library_load(); \
		if (how != PERSISTENT && call_carry(&arguments, request, &code)) \
			return code; \
		code = ((typeof(MPI_##name) *)mpi.collectives[which][how][is_large])names; \
		return how == PERSISTENT && code == MPI_SUCCESS ? call_adopt(&arguments, request) : code; \
	} \
	int MPI_##name parameters \
	{ \
		if (call_passes(&ARGUMENTS(which, how, __VA_ARGS__))) \
			return ((typeof(MPI_##name) *)mpi.collectives[which][how][is_large])names; \
		return look_at_##name names; \
	} \
	REPLACE_PMPI_TOO(MPI_##name);

#define DEFINE_MODES(which, name, iname, SIGNATURE, suffix, is_large, Count, Place) \
	DEFINE(name##suffix, which, BLOCKING, is_large, \
	       (SIGNATURE##_PARAMETERS(Count, Place) MPI_Comm comm), \
	       (SIGNATURE##_NAMES comm), NULL, SIGNATURE##_FIELDS) \
	DEFINE(iname##suffix, which, NON_BLOCKING, is_large, \
	       (SIGNATURE##_PARAMETERS(Count, Place) MPI_Comm comm, MPI_Request *request), \
	       (SIGNATURE##_NAMES comm, request), request, SIGNATURE##_FIELDS) \
	DEFINE(name##_init##suffix, which, PERSISTENT, is_large, \
	       (SIGNATURE##_PARAMETERS(Count, Place) MPI_Comm comm, MPI_Info info, MPI_Request *request), \
	       (SIGNATURE##_NAMES comm, info, request), request, SIGNATURE##_FIELDS)

#define WITH_INTS(which, name, iname, SIGNATURE) \
	DEFINE_MODES(which, name, iname, SIGNATURE, , false, int, int)
#define WITH_LARGE_COUNTS(which, name, iname, SIGNATURE) \
	DEFINE_MODES(which, name, iname, SIGNATURE, _c, true, MPI_Count, MPI_Aint)
/* Open MPI 4 has the persistent collectives as an extension. */
#define AS_EXTENSION(which, name, ...) \
	extern typeof(MPI_##name##_init) MPIX_##name##_init __attribute__((alias("MPI_" #name "_init"))); \
	extern typeof(MPI_##name##_init) PMPIX_##name##_init __attribute__((alias("MPI_" #name "_init")));
/* NOLINTEND(bugprone-macro-parentheses) */

EVERY_COLLECTIVE(WITH_INTS)
#if HAS_LARGE_COUNTS
COLLECTIVES_WITH_COUNTS(WITH_LARGE_COUNTS)
#endif
#ifdef OPEN_MPI
EVERY_COLLECTIVE(AS_EXTENSION)
#endif
/* clang-format on */
