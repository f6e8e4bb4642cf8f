// SPDX-License-Identifier: MIT
/*
 * The functions that make a communicator, other than a duplicate. Its first call may be a
 * non-blocking one, in which its ranks cannot agree on a name for it, so they do that here.
 */
#include "mpi/comms.h"

#define CONSTRUCTOR(name, parameters, arguments) \
	int MPI_##name parameters                \
	{                                        \
		int code;                        \
                                                 \
		library_load();                  \
		code = mpi.name arguments;       \
		if (code == MPI_SUCCESS)         \
			comms_name(*made);       \
		return code;                     \
	}                                        \
	REPLACE_PMPI_TOO(MPI_##name)

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
CONSTRUCTOR(Comm_create, (MPI_Comm comm, MPI_Group group, MPI_Comm *made), (comm, group, made));
CONSTRUCTOR(Comm_create_group, (MPI_Comm comm, MPI_Group group, int tag, MPI_Comm *made),
	    (comm, group, tag, made));
CONSTRUCTOR(Comm_split, (MPI_Comm comm, int color, int key, MPI_Comm *made),
	    (comm, color, key, made));
CONSTRUCTOR(Comm_split_type, (MPI_Comm comm, int type, int key, MPI_Info info, MPI_Comm *made),
	    (comm, type, key, info, made));
CONSTRUCTOR(Intercomm_merge, (MPI_Comm comm, int high, MPI_Comm *made), (comm, high, made));
CONSTRUCTOR(Cart_create,
	    (MPI_Comm comm, int count, const int dims[], const int periods[], int reorder,
	     MPI_Comm *made),
	    (comm, count, dims, periods, reorder, made));
CONSTRUCTOR(Cart_sub, (MPI_Comm comm, const int kept[], MPI_Comm *made), (comm, kept, made));
CONSTRUCTOR(Graph_create,
	    (MPI_Comm comm, int count, const int index[], const int edges[], int reorder,
	     MPI_Comm *made),
	    (comm, count, index, edges, reorder, made));
CONSTRUCTOR(Dist_graph_create,
	    (MPI_Comm comm, int count, const int sources[], const int degrees[],
	     const int targets[], const int weights[], MPI_Info info, int reorder, MPI_Comm *made),
	    (comm, count, sources, degrees, targets, weights, info, reorder, made));
CONSTRUCTOR(Dist_graph_create_adjacent,
	    (MPI_Comm comm, int ins, const int sources[], const int in_weights[], int outs,
	     const int targets[], const int out_weights[], MPI_Info info, int reorder,
	     MPI_Comm *made),
	    (comm, ins, sources, in_weights, outs, targets, out_weights, info, reorder, made));
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
