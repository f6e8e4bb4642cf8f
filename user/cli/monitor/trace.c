// SPDX-License-Identifier: MIT
/* weir trace */
#include <signal.h>

#include "cli/cmd/cmd.h"
#include "cli/monitor/trace_event.h"
#include "control/job/jobs.h"
#include "control/job/tenants.h"
#include "control/state/tracer.h"

#define TICK_MS 100

#define EXPLAIN(constant, word, meaning) "\n  " #word ": " meaning

struct watch {
	struct tracer *tracer;
	bool json;
	uint64_t limit, end_ns;
	uint64_t events, lost;
};

static volatile sig_atomic_t ending_signal;

static void note_signal(int number)
{
	ending_signal = number;
}

/* After one signal it still prints what has come, however slow its reader. A second ends it. */
static void catch_signals(void)
{
	const struct sigaction once = { .sa_handler = note_signal,
					.sa_flags = SA_RESTART | SA_RESETHAND };

	sigaction(SIGINT, &once, NULL);
	sigaction(SIGTERM, &once, NULL);
	signal(SIGPIPE, note_signal);
}

/* Events are stamped by the monotonic clock, and shown with the time of day. */
static json_object *start_line(uint64_t monotonic_ns)
{
	json_object *line = json_object_new_object();

	put_real(line, "time", (double)(wall_clock_ns() - (now_ns() - monotonic_ns)) / NS_PER_S, 6);
	return line;
}

static void print_value(json_object *value)
{
	if (json_object_is_type(value, json_type_boolean)) {
		printf("%s", json_object_get_boolean(value) ? "yes" : "no");
	} else if (json_object_is_type(value, json_type_array)) {
		for (size_t i = 0; i < json_object_array_length(value); i++)
			printf("%s%s", i ? "," : "",
			       json_object_get_string(json_object_array_get_idx(value, i)));
	} else {
		printf("%s", json_object_get_string(value));
	}
}

static void print_clock(json_object *value)
{
	time_t seconds = (time_t)json_object_get_double(value);
	struct tm local;

	localtime_r(&seconds, &local);
	printf("%02d:%02d:%02d%s", local.tm_hour, local.tm_min, local.tm_sec,
	       strchr(json_object_get_string(value), '.'));
}

static void print_text(json_object *line)
{
	json_object_object_foreach(line, key, value) {
		if (!strcmp(key, "time")) {
			print_clock(value);
		} else if (!strcmp(key, "event")) {
			printf(" %-*s",
			       json_object_object_length(line) > 2 ? (int)strlen("request") : 0,
			       json_object_get_string(value));
		} else {
			printf(" %s=", key);
			print_value(value);
		}
	}
	putchar('\n');
}

static void finish_line(const struct watch *watch, json_object *line)
{
	if (!ferror(stdout) && watch->json)
		result_print(line, true);
	else if (!ferror(stdout))
		print_text(line);
	json_object_put(line);
}

/* Starts a line that is about the trace itself, and no event of the box. */
static json_object *start_remark(const char *event, uint64_t monotonic_ns)
{
	json_object *line = start_line(monotonic_ns);

	put_text(line, "event", event);
	return line;
}

/* Reports what was missed before that event or, given NULL, so far. */
static void report_gaps(struct watch *watch, const struct weir_trace_event *event)
{
	uint64_t lost = tracer_lost(watch->tracer, event), at = event ? event->time_ns : now_ns();
	uint64_t paused_ns = tracer_take_pause(watch->tracer);
	json_object *line;

	if (lost > watch->lost) {
		line = start_remark("lost", at);
		put_number(line, "events", lost - watch->lost);
		finish_line(watch, line);
		watch->lost = lost;
	}
	if (paused_ns) {
		line = start_remark("paused", at);
		put_real(line, "seconds", (double)paused_ns / NS_PER_S, 3);
		finish_line(watch, line);
	}
}

static bool is_over(const struct watch *watch)
{
	return ending_signal || ferror(stdout) || watch->events == watch->limit ||
	       now_ns() >= watch->end_ns;
}

static bool show_event(void *context, const struct weir_trace_event *event)
{
	struct watch *watch = context;
	json_object *line;

	if (watch->events == watch->limit)
		return false;
	report_gaps(watch, event);
	line = start_line(event->time_ns);
	describe_event(event, line);
	finish_line(watch, line);
	watch->events++;
	return !watch->tracer->on || !is_over(watch);
}

/* A tenant's job need not exist yet, since its workers make it when they join. */
static int check_job(const struct state *state, const char *name)
{
	bool of_tenant = strchr(name, WEIR_TENANT_MARK) && strlen(name) < WEIR_NAME_LEN;
	int index = of_tenant ? tenant_find_for_job(state, name) : job_find(state, name);

	return MIN(index, 0);
}

static int check_filter(const struct state *state, const struct trace_filter *filter)
{
	struct service service;
	int err = filter->job ? check_job(state, filter->job) : 0;

	return err || !filter->service ? err : service_find(&service, state, filter->service);
}

static int follow(struct watch *watch, const struct state *state)
{
	uint64_t next_check_ns = 0;
	int err = 0;

	while (!err && !is_over(watch)) {
		uint64_t shown = watch->events;

		fflush(stdout);
		err = tracer_read(watch->tracer, TICK_MS);
		if (watch->events == shown)
			report_gaps(watch, NULL);
		if (err || now_ns() < next_check_ns)
			continue;
		next_check_ns = now_ns() + TICK_MS * NS_PER_MS;
		err = state_check_current(state);
		if (err)
			set_error("the trace has ended: %s", last_error());
	}
	return err;
}

static void conclude(struct watch *watch)
{
	json_object *line;

	tracer_stop(watch->tracer);
	tracer_read(watch->tracer, 0);
	/* Events that were missed after the last one asked for are not reported as lost. */
	if (watch->events != watch->limit)
		report_gaps(watch, NULL);
	line = start_remark("end", now_ns());
	put_number(line, "events", watch->events);
	put_number(line, "lost", watch->lost);
	finish_line(watch, line);
	fflush(stdout);
	/* A reader such as head(1) closes the pipe when it has enough, which is no error. */
	if (ending_signal == SIGPIPE)
		clearerr(stdout);
}

static int trace(const struct args *args, json_object *result)
{
	const struct trace_filter filter = { arg_text(args, "drops"), arg_text(args, "job"),
					     arg_text(args, "service") };
	struct watch watch = { .json = args->json };
	uint64_t duration_ns = INT64_MAX;
	scoped_state state = unopened_state();
	scoped_tracer tracer = { 0 };
	unsigned int count = 0;
	int err = arg_number(args, "count", 1, UINT32_MAX, &count);

	(void)result;
	watch.tracer = &tracer;
	watch.limit = count ?: UINT64_MAX;
	err = err ?: arg_duration(args, "duration", &duration_ns);
	err = err ?: state_open(&state, STATE_READ);
	err = err ?: check_filter(&state, &filter);
	if (err)
		return err;
	/* A trace may run for long, and must hold up no command and keep no old program loaded. */
	state_unlock(&state);
	state_close_programs(&state);
	catch_signals();
	err = tracer_start(&tracer, &state, &filter, show_event, &watch);
	if (err)
		return err;
	watch.end_ns = tracer.started_ns + MIN(duration_ns, INT64_MAX);
	finish_line(&watch, start_remark("start", tracer.started_ns));
	err = follow(&watch, &state);
	conclude(&watch);
	return err;
}

const struct command trace_commands[] = {
	{
		.name = "trace",
		.usage = "[--drops] [--job JOB] [--service SERVICE] [--count N] [--duration TIME]",
		.summary = "Show drops and decisions as they happen",
		.details = "It prints a line for each event, or with --json an object, until Ctrl-C. The last\n"
			   "line says how many events it was too slow for. One trace runs at a time.\n\n"
			   "Events:" TRACE_EVENTS(EXPLAIN) "\n\nWhy a queue was chosen:" TRACE_CHOICES(EXPLAIN),
		.options = {
			{ "drops", NULL, "only drops", 0 },
			{ "job", "JOB", "only that job's events, and those of any --service", 0 },
			{ "service", "SERVICE", "only that service's events, and those of any --job", 0 },
			{ "count", "N", "end after that many events", 0 },
			{ "duration", "TIME", "end after that long, such as 10s", 0 },
		},
		.run = trace,
	},
	{ 0 },
};
