// SPDX-License-Identifier: MIT
/* weir type */
#include <math.h>

#include "cli/command.h"
#include "cli/describe.h"
#include "control/learned.h"
#include "control/map.h"
#include "plan/types.h"

static int describe_type(const struct service *service, unsigned int type, __u64 requests,
			 json_object *row)
{
	const struct weir_plan *plan = &service->plan;
	struct weir_latencies latencies;
	int err = map_get(service->state->latencies, service->index * WEIR_MAX_TYPES + type,
			  &latencies);

	if (err)
		return err;
	put_text(row, "type", type_text(&service->config, plan, type).text);
	put_text(row, "group", plan->groups[plan->type_group[type]].name);
	put_number(row, "requests", requests);
	put_real(row, "cost_us", plan->costs[type].mean_ns ? plan->costs[type].mean_ns / 1e3 : NAN,
		 1);
	put_real(row, "p50_us", latencies_percentile_ns(&latencies, 0.5) / 1e3, 1);
	put_real(row, "p99_us", latencies_percentile_ns(&latencies, 0.99) / 1e3, 1);
	put_flag(row, "idempotent", service->config.idempotent[type]);
	return 0;
}

int describe_types(const struct service *service, json_object *list, bool name_service)
{
	struct weir_service_totals totals;
	int err = map_get(service->state->totals, service->index, &totals);

	for (unsigned int type = 0; type < WEIR_MAX_TYPES && !err; type++)
		if (totals.types[type].requests)
			err = describe_type(service, type, totals.types[type].requests,
					    service_row(service, list, name_service));
	return err;
}

static int list(const struct args *args, json_object *result)
{
	return list_for_services(args, describe_types, put_list(result, "types"));
}

const struct command type_commands[] = {
	{
		.name = "type list",
		.usage = "[SERVICE]",
		.summary = "List the request types that were seen, with their costs and latencies",
		.details =
			"A cost is the time that a queue works on a request, as 'weir serve' learns it. A\n"
			"latency runs from the request's leaving the box to its first reply.",
		.max_words = 1,
		.run = list,
	},
	{ 0 },
};
