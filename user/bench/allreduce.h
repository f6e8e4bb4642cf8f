/* SPDX-License-Identifier: MIT */
/* Timing one size of allreduce, and checking what it returns. */
#ifndef WEIR_BENCH_ALLREDUCE_H
#define WEIR_BENCH_ALLREDUCE_H

#include <stdint.h>

#include <weir/weir.h>

struct allreduce_trial {
	size_t count;
	enum weir_type type;
	enum weir_op op;
	unsigned int warmups, iterations;
};

/* The same on every rank. */
struct allreduce_score {
	double seconds; /* of one call: the mean over calls and ranks */
	uint64_t wrong; /* values, over all ranks, in the last call */
};

int bench_allreduce(struct weir_comm *comm, const struct allreduce_trial *trial,
		    struct allreduce_score *score);

#endif
