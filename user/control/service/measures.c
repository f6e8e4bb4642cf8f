// SPDX-License-Identifier: MIT
#include "control/service/measures.h"

#include <math.h>
#include <stdio.h>
#include <sys/mman.h>

#include "control/state/map.h"
#include "plan/service/learn.h"
#include "plan/service/types.h"

#define WATCH_MS 1000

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

int latencies_add(const struct service *service, unsigned int type, struct weir_latencies *total)
{
	struct weir_latencies more;
	int err = map_get(service->state->latencies, latencies_index(service->index, type), &more);

	if (err)
		return err;
	for (int bin = 0; bin < WEIR_LATENCY_BINS; bin++)
		total->bins[bin] += more.bins[bin];
	total->sum_ns += more.sum_ns;
	return 0;
}

double latencies_bin_ns(int bin)
{
	return ldexp(4 + bin % 4, 8 + bin / 4);
}

double latencies_percentile_ns(const struct weir_latencies *latencies, double fraction)
{
	double left = 0;

	for (int bin = 0; bin < WEIR_LATENCY_BINS; bin++)
		left += fraction * latencies->bins[bin];
	for (int bin = 0; bin < WEIR_LATENCY_BINS && left > 0; bin++) {
		double count = (double)latencies->bins[bin], start = latencies_bin_ns(bin);

		if (left <= count)
			return start + (latencies_bin_ns(bin + 1) - start) * left / count;
		left -= count;
	}
	return NAN;
}

static int retire_served(const struct service *service, unsigned int type)
{
	const size_t size = WEIR_MAX_QUEUES * sizeof(struct weir_served);
	struct weir_served *served = map_memory(service->state->served, size);

	if (!served)
		return -ENOMEM;
	for_each_queue(i, service)
		__sync_fetch_and_add(&served[i].requests[WEIR_OTHER_TYPE],
				     __sync_lock_test_and_set(&served[i].requests[type], 0));
	munmap(served, size);
	return 0;
}

static int retire_type(const struct service *service, unsigned int type)
{
	const size_t size = WEIR_MAX_SERVICES * sizeof(struct weir_service_totals);
	struct weir_service_totals *totals;
	int err = map_set(service->state->latencies, latencies_index(service->index, type),
			  &(struct weir_latencies){ 0 });

	err = err ?: retire_served(service, type);
	totals = err ? NULL : map_memory(service->state->totals, size);
	if (!totals)
		return err ?: -ENOMEM;
	totals_retire(&totals[service->index], type);
	munmap(totals, size);
	return 0;
}

int service_retire_types(const struct service *service, const struct weir_plan *former)
{
	int err = 0;

	for (unsigned int i = 0; i < WEIR_MAX_WIDE_TYPES && !err; i++)
		if (former->wide_types[i] && former->wide_types[i] != service->plan.wide_types[i])
			err = retire_type(service, WEIR_FIRST_WIDE_TYPE + i);
	return err;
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
	/* Let the controller and other commands go on meanwhile. */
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
