/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Adding up what replies show of each type, for the controller's learning and for 'weir status'. */
#pragma once

#include "service/requests.h"

MAPPABLE_ARRAY(weir_totals, struct weir_service_totals, WEIR_MAX_SERVICES);
MAP(weir_latencies, ARRAY, __u32, struct weir_latencies, WEIR_MAX_SERVICES *WEIR_MAX_TYPES);

/* The most that a sample counts for while its type has no cost yet. */
#define LONGEST_FIRST_SAMPLE_NS 2000000000ULL
/* A DNS answer that is this late has probably waited for other servers. */
#define RECURSION_NS 1000000ULL

static __always_inline struct weir_type_totals *totals_of(__u32 service, __u8 type)
{
	struct weir_service_totals *totals = lookup(&weir_totals, service);

	if (!totals)
		return NULL;
	barrier_var(totals);
	return &totals->types[type];
}

static __always_inline void count_latency(const struct weir_errand *scratch, __u64 ns)
{
	struct weir_latencies *latencies =
		lookup(&weir_latencies, scratch->service * WEIR_MAX_TYPES + scratch->request.type);
	__u32 units = weir_least(weir_excess(ns >> 8, 4) + 4, 0xffffffff);
	__u32 octave = weir_bit_length(units) - 3;
	__u64 bin = 4 * octave + (units >> octave) - 4;

	barrier_var(bin);
	if (bin >= WEIR_LATENCY_BINS)
		bin = WEIR_LATENCY_BINS - 1;
	if (!latencies)
		return;
	__sync_fetch_and_add(&latencies->bins[bin], 1);
	__sync_fetch_and_add(&latencies->sum_ns, ns);
}

/* Tells the controller of a wide raw type that has no index, so that it can give it one. */
static __always_inline void note_unindexed_type(__u32 service, __u64 value)
{
	struct weir_service_totals *totals = lookup(&weir_totals, service);

	if (totals)
		totals->stranger = value;
}

/* A reply to a type that the plan takes for one-way, which makes the controller think again. */
static __always_inline void count_unexpected_reply(const struct weir_errand *scratch)
{
	struct weir_type_totals *totals = totals_of(scratch->service, scratch->request.type);

	if (totals)
		__sync_fetch_and_add(&totals->surprises, 1);
}

/* Whether a resolver has probably waited for other servers, which is no work of its core. */
static __always_inline bool has_recursed(const struct weir_outlook *outlook, __u64 latency,
					 const struct weir_errand *scratch)
{
	return outlook->may_recurse &&
	       latency > 2ULL * (scratch->request.cost_ns + (__u64)scratch->round_trip_ns) +
				 RECURSION_NS;
}

/* One stall must not pass for a type's cost. A cost that has really risen gets there in steps. */
static __always_inline __u64 longest_sample(__u64 cost, bool recursed)
{
	if (cost)
		return cost * (recursed ? WEIR_RECURSION_FACTOR : WEIR_OUTLIER_FACTOR);
	return recursed ? WEIR_SILENCE_NS : LONGEST_FIRST_SAMPLE_NS;
}

/* For a request's first reply. reported_ns is the service time that the server states, or 0. */
__global int measure_reply(const struct weir_errand *scratch, __u32 reported_ns)
{
	const struct weir_outlook *outlook = scratch ? outlook_of(scratch->queue) : NULL;
	struct weir_type_totals *totals;
	__u64 latency, took, limit, cost;
	bool recursed;

	totals = outlook ? totals_of(scratch->service, scratch->request.type) : NULL;
	if (!totals)
		return 0;
	latency = weir_excess(scratch->now, scratch->request.sent_ns);
	count_latency(scratch, latency);

	cost = scratch->request.cost_ns;
	recursed = has_recursed(outlook, latency, scratch);
	limit = longest_sample(cost, recursed);
	took = weir_least(reported_ns ?: scratch->took_ns, limit);
	__sync_fetch_and_add(&totals->samples, 1);
	__sync_fetch_and_add(&totals->took_ns, took);
	if (cost)
		__sync_fetch_and_add(&totals->spread_ns,
				     weir_excess(took, cost) + weir_excess(cost, took));
	if (recursed)
		return 0;
	if (scratch->request.alone) {
		__sync_fetch_and_add(&totals->lone_samples, 1);
		__sync_fetch_and_add(&totals->lone_latency_ns,
				     weir_least(latency, limit + 2ULL * scratch->round_trip_ns));
	}
	if (reported_ns || scratch->backlogged) {
		__sync_fetch_and_add(&totals->sure_samples, 1);
		__sync_fetch_and_add(&totals->sure_took_ns, took);
	}
	return 0;
}

/* Needs match_reply() first. */
static __always_inline void learn_from_reply(const struct weir_errand *scratch,
					     const struct weir_plan *plan, __u32 reported_ns)
{
	if (scratch->first && !scratch->unserved && !scratch->failed)
		measure_reply(scratch, reported_ns);
	if (plan->one_way[scratch->request.type])
		count_unexpected_reply(scratch);
}
