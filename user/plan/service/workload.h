/* SPDX-License-Identifier: MIT */
/* A workload is a mix of request types, each with its cost and its share of the requests. */
#pragma once

#include "layout.h"

#define WORKLOAD_NAME_LEN 24

struct workload_type {
	char name[WORKLOAD_NAME_LEN];
	double mean_ns;
	double share;	  /* of the requests; the shares add up to 1 */
	double variation; /* standard deviation over mean: 0 is fixed, 1 exponential */
};

/* From the cheapest type to the costliest. */
struct workload {
	struct workload_type types[WEIR_MAX_TYPES];
	unsigned int count;
};

/* The names of the built-in workloads, with NULL at the end. */
extern const char *const workload_names[];

/* Takes one of workload_names, or [NAME=]TIME:SHARE,... such as get=12us:90,scan=650us:10. */
int workload_parse(struct workload *workload, const char *text, double variation);
double workload_mean_ns(const struct workload *workload);
/* These convert between a type's variation and the spread that a plan holds for it. */
struct weir_cost workload_cost(const struct workload_type *type);
double workload_variation(struct weir_cost cost);
