// SPDX-License-Identifier: MIT
#include "plan/service/workload.h"

#include <math.h>
#include <stdio.h>

#include "common/error.h"
#include "common/number.h"
#include "common/util.h"

/* An exponential's mean distance from its mean, over that mean. */
#define EXPONENTIAL_SPREAD (2 / M_E)
/* A bound on each share keeps their sum finite. */
#define MAX_SHARE 1e18

const char *const workload_names[] = { "normal-bimodal", "port-bimodal", "trimodal", "tpcc",
				       "normal-rocksdb", "port-rocksdb", NULL };

/* The workloads of the Pallas paper, in the order of workload_names. */
static const char *const published[] = {
	"10us:90,100us:10",	     "10us:50,100us:50",
	"5us:1,50us:1,500us:1",	     "5us:43,6us:4,16us:45,62us:4,74us:4",
	"get=12us:90,scan=650us:10", "get=12us:50,scan=650us:50",
};

static int compare_types(const void *a, const void *b)
{
	double first = ((const struct workload_type *)a)->mean_ns;
	double second = ((const struct workload_type *)b)->mean_ns;

	return (first > second) - (first < second);
}

/* Sorts the types, and scales the shares. */
static void normalize(struct workload *workload)
{
	double total = 0;

	qsort(workload->types, workload->count, sizeof(*workload->types), compare_types);
	for (unsigned int i = 0; i < workload->count; i++)
		total += workload->types[i].share;
	for (unsigned int i = 0; i < workload->count; i++)
		workload->types[i].share /= total;
}

static char *trim(char *text)
{
	size_t length = strlen(text);

	while (length && text[length - 1] == ' ')
		text[--length] = '\0';
	return text + strspn(text, " ");
}

static bool parse_type(char *text, struct workload_type *type)
{
	char *equals = strchr(text, '='), *time = equals ? equals + 1 : text;
	char *colon = strchr(time, ':'), *end;
	uint64_t ns;

	if (!colon)
		return false;
	*colon = '\0';
	if (equals)
		*equals = '\0';
	/* A long name is refused, because two names that were cut short could become one. */
	if (snprintf(type->name, sizeof(type->name), "%s", trim(text)) >= (int)sizeof(type->name))
		return false;
	type->share = strtod(trim(colon + 1), &end);
	if (!parse_duration(trim(time), &ns) || !ns || ns > NS_PER_S)
		return false;
	type->mean_ns = (double)ns;
	return type->share > 0 && type->share <= MAX_SHARE && !end[*end == '%'];
}

int workload_parse(struct workload *workload, const char *text, double variation)
{
	char *copy, *rest;
	bool valid;

	for (size_t i = 0; workload_names[i]; i++)
		if (!strcasecmp(text, workload_names[i]))
			text = published[i];
	rest = copy = strdup(text);
	valid = copy != NULL;
	for (workload->count = 0; valid && rest; workload->count++) {
		valid = workload->count < WEIR_MAX_TYPES &&
			parse_type(strsep(&rest, ","), &workload->types[workload->count]);
		if (valid)
			workload->types[workload->count].variation = variation;
	}
	free(copy);
	if (!valid)
		return fail(
			EINVAL,
			"'%s' is no workload: give times up to 1s with their shares, and names of up to 23 bytes, as get=12us:90,scan=650us:10, or a name from the help",
			text);
	normalize(workload);
	return 0;
}

double workload_mean_ns(const struct workload *workload)
{
	double mean = 0;

	for (unsigned int i = 0; i < workload->count; i++)
		mean += workload->types[i].share * workload->types[i].mean_ns;
	return mean;
}

struct weir_cost workload_cost(const struct workload_type *type)
{
	return (struct weir_cost){ MAX((__u32)type->mean_ns, 1),
				   (__u32)(type->mean_ns * type->variation * EXPONENTIAL_SPREAD) };
}

double workload_variation(struct weir_cost cost)
{
	return fmin(cost.spread_ns / EXPONENTIAL_SPREAD / cost.mean_ns, 1);
}
