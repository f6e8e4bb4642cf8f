// SPDX-License-Identifier: MIT
/* weir bench rpc */
#include <math.h>

#include "bench/rpc.h"
#include "cli/base/command.h"
#include "common/address.h"
#include "common/number.h"

#define MAX_SECONDS	 600
#define MAX_RATE	 RPC_MAX_REQUESTS
#define MAX_CORES	 65536
#define MAX_LOAD	 200
#define MAX_SCALE	 1000
#define MAX_BURST_FACTOR 20
#define SMALLEST_REAL	 0.001

static int parse_real(const struct args *args, const char *name, double max, double *value)
{
	const char *text = arg_text(args, name);
	char *end;

	if (!text)
		return 0;
	*value = strtod(text, &end);
	if (*end || !(*value >= SMALLEST_REAL && *value <= max))
		return fail_usage("--%s takes a number from %g to %g, not '%s'", name,
				  SMALLEST_REAL, max, text);
	return 0;
}

static int parse_workload(const struct args *args, const char *name, struct workload *workload)
{
	unsigned int vary = 0;
	double scale = 1;
	int err = parse_real(args, "scale", MAX_SCALE, &scale);

	err = err ?: arg_number(args, "vary", 0, 100, &vary);
	err = err ?: as_usage(workload_parse(workload, arg_text(args, name), vary / 100.0));
	if (err)
		return err;
	if (workload->count > UINT8_MAX)
		return fail_usage("--%s has more than %d types", name, UINT8_MAX);
	for (unsigned int i = 0; i < workload->count; i++) {
		workload->types[i].mean_ns *= scale;
		if (workload->types[i].mean_ns > NS_PER_S)
			return fail_usage("--scale makes %s take over a second; lower it",
					  workload->types[i].name);
	}
	return 0;
}

static int parse_shift(const struct args *args, struct rpc_trial *trial, struct workload *shifted)
{
	int err;

	if (!arg_text(args, "shift-to"))
		return 0;
	err = parse_workload(args, "shift-to", shifted);
	if (!err && shifted->count != trial->workload->count)
		return fail_usage("--shift-to needs as many types as --workload has");
	trial->shifted = shifted;
	return err;
}

static int parse_rate(const struct args *args, struct rpc_trial *trial)
{
	unsigned int rate = 0, cores = 0, load = 0;
	int err = arg_number(args, "rate", 1, MAX_RATE, &rate);

	err = err ?: arg_number(args, "cores", 1, MAX_CORES, &cores);
	err = err ?: arg_number(args, "load", 1, MAX_LOAD, &load);
	if (err)
		return err;
	if (rate ? cores || load : !cores || !load)
		return fail_usage("give either --rate, or --load and --cores");
	trial->rate = rate;
	if (!rate)
		trial->rate = load / 100.0 * cores * NS_PER_S / workload_mean_ns(trial->workload);
	return 0;
}

static int parse_times(const struct args *args, struct rpc_trial *trial)
{
	int err = arg_duration(args, "duration", &trial->measured_ns);

	err = err ?: arg_duration(args, "warmup", &trial->warmup_ns);
	if (!err && MAX(trial->measured_ns, trial->warmup_ns) > MAX_SECONDS * NS_PER_S)
		return fail_usage("--duration and --warmup can each be at most %ds", MAX_SECONDS);
	if (!err && trial->shifted && trial->measured_ns < NS_PER_S)
		return fail_usage("--shift-to needs a --duration of 1s or more");
	return err;
}

static int parse_bursts(const struct args *args, struct rpc_bursts *bursts)
{
	const char *text = arg_text(args, "bursts");
	char times[24], length[24], period[24], extra;
	uint64_t factor;

	if (!text)
		return 0;
	if (sscanf(text, "%23[^:]:%23[^:]:%23[^:]%c", times, length, period, &extra) != 3 ||
	    !parse_number(times, 2, MAX_BURST_FACTOR, &factor) ||
	    !parse_duration(length, &bursts->length_ns) ||
	    !parse_duration(period, &bursts->period_ns) || !bursts->length_ns ||
	    bursts->length_ns >= bursts->period_ns)
		return fail_usage(
			"--bursts takes a factor from 2 to %d, a length and a longer period, as 4:1ms:20ms; not '%s'",
			MAX_BURST_FACTOR, text);
	bursts->factor = factor;
	return 0;
}

static void put_percentiles(json_object *object, const struct rpc_percentiles *percentiles)
{
	put_us(object, "p50_us", percentiles->p50_ns);
	put_us(object, "p99_us", percentiles->p99_ns);
	put_us(object, "p999_us", percentiles->p999_ns);
}

static int describe_types(const struct rpc_schedule *schedule, const struct rpc_trial *trial,
			  json_object *list)
{
	for (unsigned int i = 0; i < trial->workload->count; i++) {
		struct rpc_score score;
		int err = rpc_score(schedule, (int)i, trial->warmup_ns, rpc_end_ns(trial), &score);
		json_object *row = list_object(list);

		if (err)
			return err;
		put_number(row, "type", i + 1);
		put_text(row, "name", trial->workload->types[i].name);
		put_us(row, "service_us", trial->payload ? trial->workload->types[i].mean_ns : NAN);
		put_number(row, "sent", score.sent);
		put_number(row, "answered", score.answered);
		put_number(row, "lost", score.sent - score.answered);
		put_number(row, "duplicates", score.duplicates);
		put_percentiles(row, &score.latency);
	}
	return 0;
}

static int describe_whole(const struct rpc_schedule *schedule, const struct rpc_trial *trial,
			  json_object *result)
{
	struct rpc_score score;
	int err = rpc_score(schedule, RPC_ANY_TYPE, trial->warmup_ns, rpc_end_ns(trial), &score);

	if (err)
		return err;
	put_real(result, "rate", trial->rate, 0);
	put_percentiles(put_object(result, "latency"), &score.latency);
	put_percentiles(put_object(result, "sent_late"), &score.lateness);
	put_percentiles(put_object(result, "round_trip"), &score.round_trip);
	if (score.sent < score.due)
		put_note(result,
			 "there was time to send only %llu of %llu requests; lower the rate",
			 (unsigned long long)score.sent, (unsigned long long)score.due);
	return 0;
}

static int describe_shift(const struct rpc_schedule *schedule, const struct rpc_trial *trial,
			  json_object *result)
{
	struct rpc_shift_score score;
	int err = rpc_score_shift(schedule, trial, &score);

	if (err)
		return err;
	put_us(result, "before_p99_us", score.before_p99_ns);
	put_us(result, "settled_p99_us", score.settled_p99_ns);
	put_real(result, "recovery_ms", score.recovery_ns / NS_PER_MS, 0);
	for (int i = 0; i < RPC_WINDOWS; i++) {
		json_object *row = list_object(put_list(result, "windows"));

		put_real(row, "from_ms",
			 (i - RPC_WINDOWS_BEFORE) * (double)RPC_WINDOW_NS / NS_PER_MS, 0);
		put_us(row, "p99_us", score.window_p99_ns[i]);
	}
	return 0;
}

static int run_trial(const struct weir_endpoint *target, const struct rpc_trial *trial,
		     json_object *result)
{
	struct rpc_schedule schedule;
	uint64_t strays = 0;
	int err = as_usage(rpc_schedule_draw(&schedule, trial));

	err = err ?: rpc_send_all(target, trial, &schedule, &strays);
	err = err ?: describe_whole(&schedule, trial, result);
	put_number(result, "stray_datagrams", strays);
	err = err ?: describe_types(&schedule, trial, put_list(result, "types"));
	if (!err && trial->shifted)
		err = describe_shift(&schedule, trial, result);
	free(schedule.requests);
	return err;
}

static int run_bench_rpc(const struct args *args, json_object *result)
{
	struct workload workload, shifted;
	struct weir_endpoint target;
	struct rpc_trial trial = {
		.workload = &workload,
		.warmup_ns = NS_PER_S,
		.measured_ns = 5 * NS_PER_S,
		.flows = 4000,
		.seed = 1,
		.payload = !arg_text(args, "no-payload"),
	};
	int err = arg_required(args, "workload") ?: parse_workload(args, "workload", &workload);

	err = err ?: parse_shift(args, &trial, &shifted);
	err = err ?: parse_rate(args, &trial);
	err = err ?: parse_times(args, &trial);
	err = err ?: parse_bursts(args, &trial.bursts);
	err = err ?: arg_number(args, "flows", 1, RPC_MAX_FLOWS, &trial.flows);
	err = err ?: arg_number(args, "seed", 0, UINT32_MAX, &trial.seed);
	err = err ?: as_usage(endpoint_parse(args->words[0], 0, &target, NULL));
	return err ?: run_trial(&target, &trial, result);
}

const struct command bench_rpc_commands[] = {
	{
		.name = "bench rpc",
		.usage = "ADDR:PORT --workload WORKLOAD (--rate N | --load PERCENT --cores N)",
		.summary = "Send requests of the weir protocol at random times, and time their replies",
		.details = "It needs no privileges, and never waits for a reply before sending. Latency runs from\n"
			   "when a request was due until its reply reached this host; of that, 'sent late' is the\n"
			   "generator's own delay. A percentile that falls on a lost request is shown as '-'.\n"
			   "\n"
			   "A workload is [NAME=]TIME:SHARE,... as in get=12us:90,scan=650us:10, or one of\n"
			   "normal-bimodal, port-bimodal, trimodal, tpcc, normal-rocksdb and port-rocksdb. Types\n"
			   "are numbered from 1, the cheapest first. Each request tells weir-timers how long to take.\n"
			   "\n"
			   "After a shift, the cheapest type has recovered once its p99 stays for four windows\n"
			   "within twice that of the last quarter, if that is within four times what it was.",
		.words = { 1, 1 },
		.options = {
			{ "workload", "WORKLOAD", "the types, with their times and shares", 0 },
			{ "rate", "N", "requests a second", 0 },
			{ "load", "PERCENT", "or how busy to keep the cores", 0 },
			{ "cores", "N", "how many serve in all, for --load", 0 },
			{ "scale", "FACTOR", "multiply the workload's times", 0 },
			{ "vary", "PERCENT", "from fixed times (0, the default) to exponential (100)", 0 },
			{ "duration", "TIME", "for how long to measure (default 5s)", 0 },
			{ "warmup", "TIME", "unmeasured load before that (default 1s)", 0 },
			{ "flows", "N", "sockets to send from (default 4000)", 0 },
			{ "shift-to", "WORKLOAD", "change the workload halfway, at the same load", 0 },
			{ "bursts", "X:LENGTH:PERIOD", "send X times as fast for part of each period", 0 },
			{ "no-payload", NULL, "send only headers, for a real server", 0 },
			{ "seed", "N", "the same seed gives the same requests (default 1)", 0 },
		},
		.run = run_bench_rpc,
	},
	{ 0 },
};
