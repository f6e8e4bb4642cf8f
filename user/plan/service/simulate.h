/* SPDX-License-Identifier: MIT */
/*
 * Simulates a rack of servers behind a box. Requests arrive at random (Poisson), the box picks
 * queues with the XDP program's own code, each way has a fixed delay, and no server preempts.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "pick.h"
#include "plan/service/workload.h"

#define MAX_LEARNED_GROUPS 8

struct rack {
	unsigned int servers, cores; /* cores in each server */
	uint64_t delay_ns;	     /* each way */
	unsigned int slow_servers;   /* the first ones, which run at half speed */
};

/* Each group has the next so many of a workload's types, from the cheapest, and so many cores. */
struct grouping {
	unsigned int count;
	unsigned int types[MAX_LEARNED_GROUPS];
	unsigned int cores[MAX_LEARNED_GROUPS];
};

/*
 * Under hash and auto each core has its own queue. Under jsq2 a server's cores share one, as in
 * RackSched. Under pallas they share one for each group, whose cheaper types may also take the
 * server's other cores.
 */
struct scenario {
	const struct workload *workload;
	struct rack rack;
	enum weir_policy policy;
	double load; /* as a share of the rack's capacity */
	unsigned int requests;
	uint64_t seed;
};

struct latencies {
	double mean_ns, p50_ns, p99_ns;
	double unhindered_p99_ns; /* of the same requests, had none waited or met a slow core */
};

struct outcome {
	struct latencies all, types[WEIR_MAX_TYPES];
	double score; /* the worst type's p99 over its unhindered p99 */
};

/* How many requests a second the rack can serve. */
double rack_capacity(const struct rack *rack, const struct workload *workload);

/* hash and jsq2 ignore the grouping. */
int simulate(const struct scenario *scenario, const struct grouping *grouping,
	     struct outcome *outcome);
