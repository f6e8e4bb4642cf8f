/* SPDX-License-Identifier: MIT */
/* The requests of an RPC benchmark, all drawn before the first is sent. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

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
