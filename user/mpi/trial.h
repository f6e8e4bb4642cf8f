/* SPDX-License-Identifier: MIT */
/*
 * Timing Weir and MPI side by side, on scratch data, to find the calls with which Weir is faster.
 * All ranks of a communicator do this together, and all get the same results.
 */
#pragma once

#include "mpi/channel.h"

/* Calls are timed at these sizes of a rank's part: 16 bytes, 64, and so on to 16 MiB. */
#define LEAST_STEP_BITS 4
#define BITS_PER_STEP	2
#define STEPS		11

/* Weir converts floats for a sum, so those cost more than other data. */
enum data_kind {
	PLAIN_DATA,
	FLOAT_SUMS,
	DOUBLE_SUMS,
	DATA_KINDS
};

/* A bit for each step at which Weir is faster: of a blocking call, and of one that is not. */
struct wins {
	uint16_t steps[CARRIED_COLLECTIVES][DATA_KINDS][2];
};

/* The least times of one allreduce by MPI and by Weir, by which to tell one network from another.
 */
struct pace {
	int64_t ns[2];
};

/* Times only the steps that are in among, unless that is NULL. */
int trial_find_wins(struct channel *channel, const struct wins *among, struct wins *wins);
/* Lowers each time of pace, which is 0 at first, to the least of so many more. */
int trial_find_pace(struct channel *channel, int rounds, struct pace *pace);

/* Weir wins no call with less, of any kind of data. SIZE_MAX if it wins none at all. */
size_t wins_least_bytes(const struct wins *wins, enum collective collective, enum mode mode);

/* Weir must have won at the steps on both sides of the call's size. */
static inline bool wins_call(const struct wins *wins, const struct arguments *arguments,
			     const struct reduction *what)
{
	const uint64_t bytes = what->count * what->width;
	const int bits = 63 - __builtin_clzll(bytes | 1 << LEAST_STEP_BITS);
	const int step = (bits - LEAST_STEP_BITS) / BITS_PER_STEP;
	const unsigned int both_sides = step < STEPS - 1 ? 3U << step : 1U << (STEPS - 1);
	const enum data_kind kind = what->op != WEIR_SUM   ? PLAIN_DATA :
				    what->type == WEIR_F32 ? FLOAT_SUMS :
				    what->type == WEIR_F64 ? DOUBLE_SUMS :
							     PLAIN_DATA;

	return !(~wins->steps[arguments->collective][kind][arguments->mode != BLOCKING] &
		 both_sides);
}
