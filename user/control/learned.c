// SPDX-License-Identifier: MIT
#include "control/learned.h"

#include <math.h>
#include <stdio.h>

#include "control/map.h"
#include "plan/types.h"

/* Latency counts are halved this often, so that percentiles are of recent requests. */
#define FADE_NS (10 * NS_PER_S)
/* The search for a grouping takes at most one part in this many of the time. */
#define SEARCH_SHARE 5
#define WATCH_MS     1000

struct adapted {
	struct learner learner;
	struct regrouper regrouper;
	__u32 generation; /* of the service, when this last saw it */
	uint64_t faded_ns;
	uint64_t rested_ns;
};

static __u32 latencies_index(__u32 service, unsigned int type)
{
	return service * WEIR_MAX_TYPES + type;
}

int service_clear_measures(const struct service *service)
{
	static const struct weir_service_totals no_totals;
	static const struct weir_latencies no_latencies;
	int err = map_set(service->state->totals, service->index, &no_totals);

	for (unsigned int type = 0; type < WEIR_MAX_TYPES && !err; type++)
		err = map_set(service->state->latencies, latencies_index(service->index, type),
			      &no_latencies);
	return err;
}

/* A count that the XDP program adds meanwhile is lost, which no percentile will miss. */
static int fade_latencies(const struct service *service, const struct learner *learner)
{
	struct weir_latencies latencies;
	int err = 0;

	for (unsigned int type = 0; type < WEIR_MAX_TYPES && !err; type++) {
		__u32 index = latencies_index(service->index, type);

		if (learner->types[type].rate < 1)
			continue;
		err = map_get(service->state->latencies, index, &latencies);
		for (size_t bin = 0; bin < WEIR_LATENCY_BINS && !err; bin++)
			latencies.bins[bin] /= 2;
		err = err ?: map_set(service->state->latencies, index, &latencies);
	}
	return err;
}

double latencies_percentile_ns(const struct weir_latencies *latencies, double fraction)
{
	double left = 0;

	for (int bin = 0; bin < WEIR_LATENCY_BINS; bin++)
		left += fraction * latencies->bins[bin];
	for (int bin = 0; bin < WEIR_LATENCY_BINS && left > 0; left -= latencies->bins[bin++])
		if (left <= latencies->bins[bin])
			return ldexp(4 + bin % 4 + left / latencies->bins[bin], 8 + bin / 4);
	return NAN;
}

static int adapt(struct adapted *adapted, struct service *service, uint64_t now)
{
	enum weir_policy policy = service->config.policy;
	int changed = learner_price(&adapted->learner, &service->plan), err = 0;

	if (adapted->generation != service->config.generation)
		adapted->regrouper.judged_ns = 0;
	if ((policy == WEIR_POLICY_AUTO || policy == WEIR_POLICY_PALLAS) &&
	    now >= adapted->rested_ns) {
		struct weir_board board;

		err = map_get(service->state->board, 0, &board);
		err = err   ?:
			      regroup(&adapted->regrouper, &adapted->learner, policy, &board,
				      &service->plan, now);
		adapted->rested_ns = now + (now_ns() - now) * SEARCH_SHARE;
	}
	if (err < 0)
		return err;
	err = err || changed ? service_publish(service) : 0;
	adapted->generation = service->config.generation;
	if (err || now - adapted->faded_ns < FADE_NS)
		return err;
	adapted->faded_ns = now;
	return fade_latencies(service, &adapted->learner);
}

/* Then the service was deleted, and another added in its place. */
static bool has_restarted(const struct weir_service_totals *before,
			  const struct weir_service_totals *now)
{
	for (unsigned int type = 0; type < WEIR_MAX_TYPES; type++)
		if (now->types[type].requests < before->types[type].requests)
			return true;
	return false;
}

static int look_at(struct adapter *adapter, const struct state *state, __u32 index)
{
	struct adapted *adapted = adapter->services[index];
	struct weir_service_totals totals;
	int err = map_get(state->totals, index, &totals);
	uint64_t now = now_ns();
	struct service service;
	bool fresh = !adapted || has_restarted(&adapted->learner.seen, &totals);

	if (err)
		return err;
	if (!fresh) {
		bool quiet = !memcmp(&adapted->learner.seen, &totals, sizeof(totals));

		learner_update(&adapted->learner, &totals, now);
		return quiet				    ? 0 :
		       service_load(&service, state, index) ?:
							      adapt(adapted, &service, now);
	}
	err = service_load(&service, state, index);
	free(adapted);
	adapted = adapter->services[index] = err ? NULL : calloc(1, sizeof(*adapted));
	if (!adapted)
		return err ?: fail(ENOMEM, "out of memory");
	learner_init(&adapted->learner, &totals, &service.plan, now);
	adapted->faded_ns = now;
	return 0;
}

int adapter_run(struct adapter *adapter, const struct state *state)
{
	struct weir_service configs[WEIR_MAX_SERVICES];
	int err = services_read(state, configs);

	adapter->any = false;
	for (__u32 i = 0; i < WEIR_MAX_SERVICES && !err; i++) {
		if (configs[i].protocol) {
			adapter->any = true;
			err = look_at(adapter, state, i);
		} else {
			free(adapter->services[i]);
			adapter->services[i] = NULL;
		}
	}
	return err;
}

void adapter_free(struct adapter *adapter)
{
	for (size_t i = 0; i < WEIR_MAX_SERVICES; i++)
		free(adapter->services[i]);
}

int service_workload(const struct service *service, struct workload *workload,
		     double *requests_per_s)
{
	unsigned int indexes[WEIR_MAX_TYPES];
	struct weir_service_totals totals;
	int err = map_get(service->state->totals, service->index, &totals);
	bool wanted[WEIR_MAX_TYPES];
	struct learner learner;

	if (err)
		return err;
	learner_init(&learner, &totals, &service->plan, now_ns());
	/* The controller has work to do meanwhile. */
	state_unlock(service->state);
	sleep_ms(WATCH_MS);
	err = map_get(service->state->totals, service->index, &totals);
	if (err)
		return err;
	learner_update(&learner, &totals, now_ns());
	memset(wanted, true, sizeof(wanted));
	*requests_per_s = learner_workload(&learner, wanted, workload, indexes);
	if (!workload->count)
		return fail(
			ENODATA,
			"'%s' answered too few requests in a second to learn from; try it under load",
			service->config.name);
	for (unsigned int i = 0; i < workload->count; i++)
		snprintf(workload->types[i].name, WORKLOAD_NAME_LEN, "%s",
			 type_text(&service->config, &service->plan, indexes[i]).text);
	return 0;
}
