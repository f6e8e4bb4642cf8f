/* SPDX-License-Identifier: MIT */
/* All of MPI's collectives, and the arguments of a call of one. */
#pragma once

#include <mpi.h>
#include <stdbool.h>

/*
 * Each has a constant, the names of its blocking and non-blocking functions, and its signature in
 * entry/collectives.c. Those that Weir can carry come first.
 */
/* clang-format off */
#define COLLECTIVES_WITH_COUNTS(X) \
	X(ALLREDUCE, Allreduce, Iallreduce, REDUCTION) \
	X(REDUCE, Reduce, Ireduce, TO_ROOT) \
	X(REDUCE_SCATTER_BLOCK, Reduce_scatter_block, Ireduce_scatter_block, REDUCTION) \
	X(REDUCE_SCATTER, Reduce_scatter, Ireduce_scatter, IN_PARTS) \
	X(ALLGATHER, Allgather, Iallgather, EXCHANGE) \
	X(BCAST, Bcast, Ibcast, FROM_ROOT) \
	X(ALLGATHERV, Allgatherv, Iallgatherv, ALLGATHERV) \
	X(ALLTOALL, Alltoall, Ialltoall, EXCHANGE) \
	X(ALLTOALLV, Alltoallv, Ialltoallv, ALLTOALLV) \
	X(ALLTOALLW, Alltoallw, Ialltoallw, ALLTOALLW) \
	X(EXSCAN, Exscan, Iexscan, REDUCTION) \
	X(GATHER, Gather, Igather, ROOTED_EXCHANGE) \
	X(GATHERV, Gatherv, Igatherv, GATHERV) \
	X(SCAN, Scan, Iscan, REDUCTION) \
	X(SCATTER, Scatter, Iscatter, ROOTED_EXCHANGE) \
	X(SCATTERV, Scatterv, Iscatterv, SCATTERV) \
	X(NEIGHBOR_ALLGATHER, Neighbor_allgather, Ineighbor_allgather, EXCHANGE) \
	X(NEIGHBOR_ALLGATHERV, Neighbor_allgatherv, Ineighbor_allgatherv, ALLGATHERV) \
	X(NEIGHBOR_ALLTOALL, Neighbor_alltoall, Ineighbor_alltoall, EXCHANGE) \
	X(NEIGHBOR_ALLTOALLV, Neighbor_alltoallv, Ineighbor_alltoallv, ALLTOALLV) \
	X(NEIGHBOR_ALLTOALLW, Neighbor_alltoallw, Ineighbor_alltoallw, NEIGHBOR_ALLTOALLW)
#define EVERY_COLLECTIVE(X) X(BARRIER, Barrier, Ibarrier, NO_DATA) COLLECTIVES_WITH_COUNTS(X)

#define COLLECTIVE_CONSTANT(constant, ...) constant,
enum collective {
	EVERY_COLLECTIVE(COLLECTIVE_CONSTANT)
	COLLECTIVES,
	CARRIED_COLLECTIVES = BCAST + 1,
};
/* clang-format on */

enum mode {
	BLOCKING,
	NON_BLOCKING,
	PERSISTENT,
	MODES
};

/* Data as the program describes it. */
struct typed {
	void *start;
	MPI_Count count;
	MPI_Datatype datatype;
};

struct arguments {
	enum collective collective;
	enum mode mode;
	MPI_Comm comm;
	/*
	 * A broadcast has only the second. A reduction's count and datatype are there too. Where
	 * each rank has a part, the count is that of one part.
	 */
	struct typed sent, received;
	MPI_Op op;
	int root;
	/* MPI_Reduce_scatter has one of these in place of a count. */
	const int *counts;
	const MPI_Count *large_counts;
};

/* Such as "MPI_Iallreduce". */
const char *collective_name(enum collective collective, enum mode mode);
