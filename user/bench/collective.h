/* SPDX-License-Identifier: MIT */
/*
 * Times one size of one collective, and checks every value that it returns. It runs on each rank of
 * a job, for 'weir bench allreduce' and the like. rpc.h has this folder's other benchmark.
 */
#pragma once

#include "lib/internal.h"

struct collective_trial {
	enum weir_collective collective;
	size_t count; /* as the library takes it */
	enum weir_type type;
	enum weir_op op;
	unsigned int warmups, iterations;
	/* The vector is cut into pieces of grain values. density percent of them are not zeros. */
	unsigned int density, grain;
	bool in_place;
};

/* The ranks combine their figures, so this is the same on each. */
struct collective_score {
	double seconds; /* of one call: the mean over calls and ranks */
	uint64_t wrong; /* values, over all ranks, in the last call; in place, in the first */
	uint64_t retransmissions;
};

int bench_collective(struct weir_comm *comm, const struct collective_trial *trial,
		     struct collective_score *score);
