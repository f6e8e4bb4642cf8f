// SPDX-License-Identifier: MIT
/* weir plan rpc */
#include <math.h>

#include "cli/cmd/cmd.h"
#include "cli/tools/svg.h"
#include "control/service/measures.h"
#include "plan/service/grouping.h"

#define MIN_REQUESTS 1000
#define MAX_REQUESTS 20000000
#define MAX_LOAD     99
#define MAX_DELAY_NS (100 * NS_PER_MS)
/* A score within this factor of another counts as level with it. */
#define LEVEL 1.05

_Static_assert(CHART_CURVES == WEIR_POLICIES, "a chart has a curve for each policy");

static int check_sources(const struct args *args)
{
	bool sweep = arg_text(args, "sweep");

	if (sweep + !!arg_text(args, "workload") + !!arg_text(args, "service") != 1)
		return fail_usage("give one of --workload, --service and --sweep");
	if (sweep && (arg_text(args, "load") || arg_text(args, "vary") || arg_text(args, "svg")))
		return fail_usage("--sweep takes none of --load, --vary and --svg");
	return 0;
}

static int read_service(const char *name, struct rack *rack, struct workload *workload,
			double *requests_per_s)
{
	struct service service;
	scoped_state state;
	int err = state_open(&state, STATE_READ) ?: service_find(&service, &state, name);

	err = err ?: service_workload(&service, workload, requests_per_s);
	if (err)
		return err;
	if (!service.plan.count)
		return fail(ENODATA, "'%s' has no queue in use; add a backend first", name);
	*rack = (struct rack){ service.plan.count, 1, service.plan.round_trip_ns / 2, 0 };
	return 0;
}

static int parse_rack(const struct args *args, struct rack *rack)
{
	int err = arg_number(args, "servers", 1, WEIR_MAX_QUEUES, &rack->servers);

	err = err ?: arg_number(args, "cores", 1, WEIR_MAX_QUEUES, &rack->cores);
	err = err ?: arg_number(args, "slow-servers", 0, rack->servers, &rack->slow_servers);
	err = err ?: arg_duration(args, "delay", &rack->delay_ns);
	if (err)
		return err;
	if (rack->servers * rack->cores > WEIR_MAX_QUEUES)
		return fail_usage("a rack has at most %d cores in all", WEIR_MAX_QUEUES);
	return rack->delay_ns > MAX_DELAY_NS ? fail_usage("--delay is at most 100ms") : 0;
}

/* Simulates the load that the live service has, as far as the simulator can. */
static void follow_rate(struct scenario *scenario, double requests_per_s, json_object *result)
{
	double load = requests_per_s / rack_capacity(&scenario->rack, scenario->workload);

	scenario->load = fmin(fmax(load, 0.01), MAX_LOAD / 100.0);
	if (scenario->load != load)
		put_note(
			result,
			"the service's load is %.1f%%, so %.0f%% is simulated; --load sets another",
			100 * load, 100 * scenario->load);
}

/* A service gives the defaults, and options change them. */
static int parse_scenario(const struct args *args, struct scenario *scenario,
			  struct workload *workload, json_object *result)
{
	const char *service = arg_text(args, "service"), *mix = arg_text(args, "workload");
	unsigned int load = 80, vary = 0, seed = 1;
	double requests_per_s = 0;
	int err = check_sources(args);

	err = err ?: arg_number(args, "load", 1, MAX_LOAD, &load);
	err = err ?: arg_number(args, "vary", 0, 100, &vary);
	err = err ?: arg_number(args, "seed", 0, UINT32_MAX, &seed);
	err = err ?: arg_number(args, "requests", MIN_REQUESTS, MAX_REQUESTS, &scenario->requests);
	if (!err && mix)
		err = as_usage(workload_parse(workload, mix, 0));
	if (!err && service)
		err = read_service(service, &scenario->rack, workload, &requests_per_s);
	err = err ?: parse_rack(args, &scenario->rack);
	if (err)
		return err;
	for (unsigned int i = 0; i < workload->count && arg_text(args, "vary"); i++)
		workload->types[i].variation = vary / 100.0;
	scenario->seed = seed;
	scenario->load = load / 100.0;
	if (service && !arg_text(args, "load"))
		follow_rate(scenario, requests_per_s, result);
	return 0;
}

static void describe_rack(const struct rack *rack, json_object *result)
{
	put_text(result, "figures", "simulated");
	put_number(result, "servers", rack->servers);
	put_number(result, "cores_each", rack->cores);
	put_number(result, "slow_servers", rack->slow_servers);
	put_us(result, "delay_us", (double)rack->delay_ns);
}

static void describe_workload(const struct scenario *scenario, json_object *result)
{
	const struct workload *workload = scenario->workload;

	put_real(result, "load_percent", 100 * scenario->load, 1);
	put_real(result, "requests_per_s",
		 scenario->load * rack_capacity(&scenario->rack, workload), 0);
	for (unsigned int i = 0; i < workload->count; i++) {
		json_object *row = list_object(put_list(result, "types"));

		put_text(row, "type", workload->types[i].name);
		put_us(row, "mean_us", workload->types[i].mean_ns);
		put_real(row, "share_percent", 100 * workload->types[i].share, 1);
		put_real(row, "vary_percent", 100 * workload->types[i].variation, 0);
	}
}

static void describe_grouping(const struct scenario *scenario, const struct grouping *grouping,
			      json_object *list)
{
	const struct workload_type *type = scenario->workload->types;

	for (unsigned int group = 0; group < grouping->count; group++) {
		json_object *row = list_object(list);

		put_text(row, "policy", policy_names[scenario->policy]);
		put_number(row, "cores", grouping->cores[group]);
		for (unsigned int i = 0; i < grouping->types[group]; i++, type++)
			list_text(put_list(row, "types"), type->name);
	}
}

static void describe_latencies(const struct scenario *scenario, const char *type,
			       const struct latencies *latencies, json_object *list)
{
	json_object *row = list_object(list);

	put_text(row, "policy", policy_names[scenario->policy]);
	put_text(row, "type", type);
	put_us(row, "mean_us", latencies->mean_ns);
	put_us(row, "p50_us", latencies->p50_ns);
	put_us(row, "p99_us", latencies->p99_ns);
	put_us(row, "no_wait_p99_us", latencies->unhindered_p99_ns);
}

static int compare_policies(struct scenario scenario, json_object *result)
{
	const struct workload *workload = scenario.workload;

	describe_workload(&scenario, result);
	for (scenario.policy = 0; scenario.policy < WEIR_POLICIES; scenario.policy++) {
		json_object *groups = put_list(result, "groups"),
			    *rows = put_list(result, "latencies");
		struct grouping grouping;
		struct outcome outcome;
		int err = grouping_evaluate(&scenario, &grouping, &outcome);
		json_object *score;

		if (err)
			return err;
		describe_grouping(&scenario, &grouping, groups);
		for (unsigned int i = 0; i < workload->count; i++)
			describe_latencies(&scenario, workload->types[i].name, &outcome.types[i],
					   rows);
		describe_latencies(&scenario, "*", &outcome.all, rows);
		score = list_object(put_list(result, "scores"));
		put_text(score, "policy", policy_names[scenario.policy]);
		put_real(score, "score", outcome.score, 2);
	}
	return 0;
}

static int draw(struct scenario scenario, const char *path)
{
	struct chart chart = { .load_percent = { 10, 30, 50, 60, 70, 80, 90, 95 },
			       .panel_count = scenario.workload->count };
	char title[128];

	snprintf(title, sizeof(title), "Simulated p99 latency of each type, on %u x %u cores",
		 scenario.rack.servers, scenario.rack.cores);
	chart.title = title;
	memcpy(chart.curves, policy_names, sizeof(policy_names));
	for (unsigned int i = 0; i < chart.panel_count; i++)
		memcpy(chart.panels[i].title, scenario.workload->types[i].name, WORKLOAD_NAME_LEN);
	for (unsigned int run = 0; run < CHART_POINTS * WEIR_POLICIES; run++) {
		unsigned int point = run / WEIR_POLICIES;
		struct grouping grouping;
		struct outcome outcome;
		int err;

		scenario.policy = run % WEIR_POLICIES;
		scenario.load = chart.load_percent[point] / 100;
		err = grouping_evaluate(&scenario, &grouping, &outcome);
		if (err)
			return err;
		for (unsigned int i = 0; i < chart.panel_count; i++)
			chart.panels[i].latency_us[scenario.policy][point] =
				outcome.types[i].p99_ns / NS_PER_US;
	}
	return svg_write_chart(&chart, path);
}

/* Puts each policy's score in the row, and whether auto's is level with the best of the others. */
static int score_cell(struct scenario scenario, json_object *row)
{
	double own = 0, best_other = INFINITY;

	for (scenario.policy = 0; scenario.policy < WEIR_POLICIES; scenario.policy++) {
		struct grouping grouping;
		struct outcome outcome;
		int err = grouping_evaluate(&scenario, &grouping, &outcome);

		if (err)
			return err;
		put_real(row, policy_names[scenario.policy], outcome.score, 2);
		if (scenario.policy == WEIR_POLICY_AUTO)
			own = outcome.score;
		else
			best_other = fmin(best_other, outcome.score);
	}
	put_flag(row, "auto_within_5_percent", own <= LEVEL * best_other);
	return 0;
}

static int sweep(struct scenario scenario, json_object *list)
{
	static const unsigned int loads[] = { 50, 80, 90 };
	struct workload workload;
	int err = 0;

	scenario.workload = &workload;
	for (int varying = false; varying <= true; varying++) {
		for (const char *const *name = workload_names; *name && !err; name++) {
			err = workload_parse(&workload, *name, varying);
			for (size_t i = 0; i < ARRAY_SIZE(loads) && !err; i++) {
				json_object *row = list_object(list);

				put_text(row, "workload", *name);
				put_text(row, "times", varying ? "varying" : "fixed");
				put_number(row, "load_percent", loads[i]);
				scenario.load = loads[i] / 100.0;
				err = score_cell(scenario, row);
			}
		}
	}
	return err;
}

static int rpc(const struct args *args, json_object *result)
{
	struct workload workload = { 0 };
	struct scenario scenario = {
		.workload = &workload,
		.rack = { .servers = 8, .cores = 10, .delay_ns = 5 * NS_PER_US },
		.requests = 400000,
	};
	int err = parse_scenario(args, &scenario, &workload, result);

	if (err)
		return err;
	describe_rack(&scenario.rack, result);
	if (arg_text(args, "sweep"))
		return sweep(scenario, put_list(result, "scores"));
	err = compare_policies(scenario, result);
	return err || !arg_text(args, "svg") ? err : draw(scenario, arg_text(args, "svg"));
}

const struct command plan_rpc_commands[] = {
	{
		.name = "plan rpc",
		.usage = "(--workload WORKLOAD | --service SERVICE) [--svg FILE] | --sweep",
		.summary = "Simulate a rack under each scheduling policy",
		.details = "A workload is [NAME=]TIME:SHARE,... such as get=12us:90,scan=650us:10, or one of\n"
			   "normal-bimodal, port-bimodal, trimodal, tpcc, normal-rocksdb and port-rocksdb.\n"
			   "A policy's score is its worst type's p99 over that type's p99 with no waiting, so\n"
			   "1 is ideal. Only --service needs privileges.",
		.options = {
			{ "workload", "WORKLOAD", "the request types, their times and their shares", 0 },
			{ "service", "SERVICE", "take the types, rack and load from a live service", 0 },
			{ "sweep", NULL, "score the named workloads at 50, 80 and 90% load", 0 },
			{ "servers", "N", "default 8", 0 },
			{ "cores", "N", "in each server (default 10)", 0 },
			{ "slow-servers", "N", "how many run at half speed (default 0)", 0 },
			{ "delay", "TIME", "between the box and a server, each way (default 5us)", 0 },
			{ "load", "PERCENT", "of what the rack can serve (default 80)", 0 },
			{ "vary", "PERCENT", "from fixed times (0, the default) to exponential (100)", 0 },
			{ "requests", "N", "in each run (default 400000)", 0 },
			{ "seed", "N", "default 1", 0 },
			{ "svg", "FILE", "also draw each type's p99 against load", 0 },
		},
		.run = rpc,
	},
	{ 0 },
};
