/* SPDX-License-Identifier: MIT */
/* What the box has measured of a service. */
#pragma once

#include "control/state/records.h"
#include "plan/service/workload.h"

/* Forgets what was measured at a service's index. */
int service_clear_measures(const struct service *service);
/* Moves the counts of wide types that have lost their index to "other", so none is inherited. */
int service_retire_types(const struct service *service, const struct weir_plan *former);
/* Watches the service for a second. Fails if it has no learned type with requests. */
int service_workload(const struct service *service, struct workload *workload,
		     double *requests_per_s);
/* Adds a type's latencies to total. */
int latencies_add(const struct service *service, unsigned int type, struct weir_latencies *total);
/* Where a bin starts. */
double latencies_bin_ns(int bin);
/* The latency that the given fraction of them were within; NaN if there are none. */
double latencies_percentile_ns(const struct weir_latencies *latencies, double fraction);
