/* SPDX-License-Identifier: MIT */
/* Timing one size of one collective, and checking what it returns. */
#pragma once

#include "lib/internal.h"

struct collective_trial {
	enum weir_collective collective;
	size_t count; /* as the library takes it */
	enum weir_type type;
	enum weir_op op;
	unsigned int warmups, iterations;
	/* Of the runs of grain values, density percent have values. The rest are zeros. */
	unsigned int density, grain;
};

/* The same on every rank. */
struct collective_score {
	double seconds; /* of one call: the mean over calls and ranks */
	uint64_t wrong; /* values, over all ranks, in the last call */
	uint64_t retransmissions;
};

int bench_collective(struct weir_comm *comm, const struct collective_trial *trial,
		     struct collective_score *score);
