/* SPDX-License-Identifier: MIT */
/* Making whichever collective a struct vectors describes. */
#pragma once

#include "support/vectors.h"

/* Blocks if work is NULL. */
static inline int call(struct weir_comm *comm, const struct vectors *v, const struct buffers *b,
		       struct weir_work **work)
{
	int root = (int)v->root, err = weir_comm_set_precision(comm, v->precision);

	if (err)
		return err;
	switch (v->collective) {
	case WEIR_COLLECTIVE_ALLREDUCE:
		return work ? weir_iallreduce(comm, b->in, b->out, v->count, v->type, v->op, work) :
			      weir_allreduce(comm, b->in, b->out, v->count, v->type, v->op);
	case WEIR_COLLECTIVE_REDUCE:
		return work ? weir_ireduce(comm, b->in, b->out, v->count, v->type, v->op, root,
					   work) :
			      weir_reduce(comm, b->in, b->out, v->count, v->type, v->op, root);
	case WEIR_COLLECTIVE_REDUCE_SCATTER:
		return work ? weir_ireduce_scatter(comm, b->in, b->out, v->count, v->type, v->op,
						   work) :
			      weir_reduce_scatter(comm, b->in, b->out, v->count, v->type, v->op);
	case WEIR_COLLECTIVE_ALLGATHER:
		return work ? weir_iallgather(comm, b->in, b->out, v->count, v->type, work) :
			      weir_allgather(comm, b->in, b->out, v->count, v->type);
	case WEIR_COLLECTIVE_BARRIER:
		return work ? weir_ibarrier(comm, work) : weir_barrier(comm);
	default:
		return work ? weir_ibroadcast(comm, b->out, v->count, v->type, root, work) :
			      weir_broadcast(comm, b->out, v->count, v->type, root);
	}
}
