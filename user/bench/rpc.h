/* SPDX-License-Identifier: MIT */
/*
 * This folder does the measuring for 'weir bench'; user/cli/tools reads the options and prints.
 * collective.h times the collectives, and this header has the RPC benchmark, in three steps:
 *
 *   rpc_schedule  draws all requests beforehand, with the time at which each is due
 *   rpc_send      sends each when it is due, and notes when its reply arrives
 *   rpc_score     works out percentiles, and how soon they recover after a shift
 *
 * The load never waits for a reply, and latency counts from when a request was due. So a slow
 * server, or a late sender, shows in the figures instead of thinning the load. A request that was
 * never sent or answered is infinitely late.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "endpoint.h"
#include "plan/service/workload.h"

#define RPC_MAX_REQUESTS 5000000
#define RPC_MAX_FLOWS	 20000
#define RPC_NEVER	 UINT64_MAX

/* Each period starts with a burst, factor times as fast as the rest of it. */
struct rpc_bursts {
	unsigned int factor; /* 0: no bursts */
	uint64_t length_ns, period_ns;
};

struct rpc_trial {
	const struct workload *workload;
	/* NULL, or the mix of the second half, which has as many types and the same load. */
	const struct workload *shifted;
	double rate; /* requests a second, before any shift, and on average over any bursts */
	uint64_t warmup_ns, measured_ns;
	struct rpc_bursts bursts;
	unsigned int flows, seed;
	bool payload; /* tell the server how long to take */
};

/* Times count from the start of the warm-up. */
struct rpc_request {
	uint64_t due_ns;
	uint64_t sent_ns, answered_ns; /* or RPC_NEVER */
	uint64_t parts_seen;
	uint32_t service_ns;
	uint16_t flow;
	uint8_t type; /* its place in the workload */
	uint8_t duplicates;
};

/* In the order that they are due. A request's id is its place. */
struct rpc_schedule {
	struct rpc_request *requests;
	size_t count;
};

static inline uint64_t rpc_shift_ns(const struct rpc_trial *trial)
{
	return trial->warmup_ns + trial->measured_ns / 2;
}

static inline uint64_t rpc_end_ns(const struct rpc_trial *trial)
{
	return trial->warmup_ns + trial->measured_ns;
}

/* The caller frees schedule->requests, even after a failure. */
int rpc_schedule_draw(struct rpc_schedule *schedule, const struct rpc_trial *trial);
/* The first request that is due at or after a time, or count. */
size_t rpc_schedule_find(const struct rpc_schedule *schedule, uint64_t ns);

/* Fills in what became of each request. strays counts datagrams that answered none. */
int rpc_send_all(const struct weir_endpoint *target, const struct rpc_trial *trial,
		 struct rpc_schedule *schedule, uint64_t *strays);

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

/* These figures are all of the cheapest type, which suffers most from a wrong grouping. */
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

/* Scores the requests of a type that were due from one time until another. */
int rpc_score(const struct rpc_schedule *schedule, int type, uint64_t from_ns, uint64_t to_ns,
	      struct rpc_score *score);
/* Each half of the trial must be at least RPC_WINDOWS windows long. */
int rpc_score_shift(const struct rpc_schedule *schedule, const struct rpc_trial *trial,
		    struct rpc_shift_score *score);
