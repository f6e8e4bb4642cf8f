// SPDX-License-Identifier: MIT
/* weir type */
#include <math.h>

#include "cli/cmd/cmd.h"
#include "control/service/measures.h"
#include "control/state/map.h"
#include "plan/service/types.h"

const struct weir_latencies *latencies_of(json_object *type_row)
{
	return json_object_get_userdata(type_row);
}

void put_percentiles(json_object *row, const struct weir_latencies *latencies)
{
	put_us(row, "p50_us", latencies_percentile_ns(latencies, 0.5));
	put_us(row, "p99_us", latencies_percentile_ns(latencies, 0.99));
}

/* What was counted of one type, or of all that go by the name of OTHER_TYPE_NAME. */
struct tally {
	__u64 requests;
	struct weir_latencies latencies;
};

static int describe_type(const struct service *service, unsigned int type,
			 const struct tally *tally, json_object *row)
{
	const struct weir_plan *plan = &service->plan;
	struct weir_latencies *latencies = malloc(sizeof(*latencies));

	if (!latencies)
		return fail(ENOMEM, "out of memory");
	*latencies = tally->latencies;
	json_object_set_userdata(row, latencies, json_object_free_userdata);
	put_text(row, "type", type_text(&service->config, plan, type).text);
	put_text(row, "group", plan->groups[plan->type_group[type]].name);
	put_number(row, "requests", tally->requests);
	put_us(row, "cost_us", (double)plan->costs[type].mean_ns ?: NAN);
	put_percentiles(row, latencies);
	put_flag(row, "idempotent", service->config.idempotent[type]);
	return 0;
}

static bool is_other(const struct service *service, unsigned int type)
{
	return !strcmp(type_text(&service->config, &service->plan, type).text, OTHER_TYPE_NAME);
}

int describe_types(const struct service *service, json_object *list)
{
	struct weir_service_totals totals;
	int err = map_get(service->state->totals, service->index, &totals);
	struct tally others = { 0 };

	for (unsigned int type = 0; type < WEIR_MAX_TYPES && !err; type++) {
		struct tally own = { 0 }, *tally;

		if (!totals.types[type].requests)
			continue;
		tally = is_other(service, type) ? &others : &own;
		tally->requests += totals.types[type].requests;
		err = latencies_add(service, type, &tally->latencies);
		if (!err && own.requests)
			err = describe_type(service, type, &own, service_row(service, list));
	}
	if (err || !others.requests)
		return err;
	return describe_type(service, WEIR_OTHER_TYPE, &others, service_row(service, list));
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
			"latency runs from the request's leaving the box to its first reply. These are of all\n"
			"requests since the service was added; 'weir top' shows the latest.",
		.words = { 0, 1 },
		.run = list,
	},
	{ 0 },
};
