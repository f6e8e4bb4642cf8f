/* SPDX-License-Identifier: MIT */
/*
 * NCCL's collectives, each as one non-blocking call of libweir. NCCL makes those of all its
 * channels from one thread and in the same order on every node, which is all that libweir needs to
 * pair them.
 */
#pragma once

#include <sys/queue.h>
#include <weir/weir.h>

#include "nccl/interface.h"

/* One rank from each node of an NCCL communicator. A node with several heads is in several groups.
 */
struct group {
	struct weir_comm *comm;
	LIST_HEAD(, call) calls; /* that NCCL has not seen finish */
};

/* The entries of struct nccl_collnet. */
enum nccl_result calls_support(enum nccl_type type, enum nccl_op op, int *supported);
enum nccl_result calls_allreduce(void *group, void *in, void *out, int count, enum nccl_type type,
				 enum nccl_op op, void *in_region, void *out_region,
				 void **request);
enum nccl_result calls_allgather(void *group, void *own, int segment_count,
				 struct nccl_segment *segments, size_t rank_bytes,
				 size_t window_offset, size_t window_bytes, void *own_region,
				 void **request);
enum nccl_result calls_reduce_scatter(void *group, int segment_count, struct nccl_segment *segments,
				      void *own, size_t rank_bytes, size_t window_offset,
				      size_t window_bytes, enum nccl_type type, enum nccl_op op,
				      void *own_region, void **request);
enum nccl_result calls_test(void *request, int *done, int *size);

/*
 * Aborts the group if a call is in flight, and returns once libweir uses none of NCCL's memory.
 * After an abort, NCCL frees its buffers once it has deregistered them, before it closes the group.
 */
void calls_cancel(struct group *group);
