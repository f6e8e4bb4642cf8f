/* SPDX-License-Identifier: MIT */
/* What became of an RPC benchmark's requests. What never happened is infinitely late. */
#pragma once

#include "bench/rpc_schedule.h"

#define RPC_ANY_TYPE	   (-1)
#define RPC_WINDOW_NS	   25000000ULL
#define RPC_WINDOWS_BEFORE 4
#define RPC_WINDOWS	   20

/* NAN where there were no requests. */
struct rpc_percentiles {
	double p50_ns, p99_ns, p999_ns;
};

struct rpc_score {
	uint64_t due, sent, answered, duplicates;
	struct rpc_percentiles latency;	   /* from due to answered */
	struct rpc_percentiles round_trip; /* from sent to answered */
	struct rpc_percentiles lateness;   /* from due to sent */
};

/* All of the cheapest type. */
struct rpc_shift_score {
	double before_p99_ns;  /* in the first half */
	double settled_p99_ns; /* in the last quarter */
	double window_p99_ns[RPC_WINDOWS];
	/*
	 * From the shift to the first of four windows in a row whose p99 is within twice the
	 * settled one. Infinite if there are none, or if p99 settles at over four times what it
	 * was.
	 */
	double recovery_ns;
};

/* Of the requests due from one time until another. */
int rpc_score(const struct rpc_schedule *schedule, int type, uint64_t from_ns, uint64_t to_ns,
	      struct rpc_score *score);
/* The trial's halves are at least RPC_WINDOWS long. */
int rpc_score_shift(const struct rpc_schedule *schedule, const struct rpc_trial *trial,
		    struct rpc_shift_score *score);
