// SPDX-License-Identifier: MIT
/*
 * Writes the description of a box in Prometheus's text format. Tables in metrics.c say which of its
 * keys become which metrics.
 */
#include <inttypes.h>
#include <json-c/printbuf.h>

#include "cli/base/version.h"
#include "cli/cmd/cmd.h"
#include "cli/serve/serve.h"
#include "control/service/measures.h"

/* Clients choose the types, and each costs 26 series. The services share this many. */
#define MAX_TYPES 2048
/* A bucket for each doubling, from 4 us to past the time that a reply is waited for. */
#define FIRST_BUCKET_BIN 8
#define LAST_BUCKET_BIN	 84
#define BINS_PER_BUCKET	 4

/* One metric of one row. */
struct series {
	FILE *out;
	const struct metric *metric;
	const char *labels;
	json_object *row, *value;
};

struct metric {
	const char *name, *type;
	const char *key; /* of its value in the row */
	void (*write)(const struct series *series);
	const char *argument; /* for write(), which says what it means */
	const char *help;
};

/* The rows of one kind, and their metrics. */
struct family {
	const struct family *parent;
	const char *list;	 /* where in the parent's row they are */
	const char *key, *label; /* of a row's name */
	const struct metric *metrics;
};

static void add_label(struct printbuf *labels, const char *label, const char *text)
{
	sprintbuf(labels, "%s%s=\"", labels->bpos ? "," : "", label);
	for (struct character next; text && *text; text += next.length) {
		next = text_next(text);
		if (strchr("\"\\", *text))
			printbuf_strappend(labels, "\\");
		printbuf_memappend(labels, next.harmless ? text : "?",
				   next.harmless ? (int)next.length : 1);
	}
	printbuf_strappend(labels, "\"");
}

/* Writes a line up to its value. label may be NULL. It and text are ours, and are not escaped. */
static FILE *begin(const struct series *series, const char *suffix, const char *label,
		   const char *text)
{
	const char *labels = series->labels, *name = series->metric->name;

	if (label)
		fprintf(series->out, "%s%s{%s%s%s=\"%s\"} ", name, suffix, labels,
			*labels ? "," : "", label, text);
	else if (*labels)
		fprintf(series->out, "%s%s{%s} ", name, suffix, labels);
	else
		fprintf(series->out, "%s%s ", name, suffix);
	return series->out;
}

static void put_count(const struct series *series, const char *label, const char *text,
		      uint64_t count)
{
	fprintf(begin(series, "", label, text), "%" PRIu64 "\n", count);
}

static void as_number(const struct series *series)
{
	put_count(series, NULL, NULL, json_object_get_uint64(series->value));
}

static void as_truth(const struct series *series)
{
	put_count(series, NULL, NULL, json_object_get_boolean(series->value));
}

static void as_length(const struct series *series)
{
	put_count(series, NULL, NULL, list_length(series->value));
}

static void from_us(const struct series *series)
{
	if (series->value)
		fprintf(begin(series, "", NULL, NULL), "%.9g\n",
			json_object_get_double(series->value) / 1e6);
}

/* Writes 1 if the value equals the argument, and otherwise 0. */
static void as_match(const struct series *series)
{
	put_count(series, NULL, NULL,
		  !strcmp(json_object_get_string(series->value) ?: "", series->metric->argument));
}

/* The value is an object of counts. Each key becomes the label that the argument names. */
static void by_key(const struct series *series)
{
	json_object_object_foreach(series->value, key, count)
		put_count(series, series->metric->argument, key, json_object_get_uint64(count));
}

/* The value lists ranks, or else objects with a rank and the count that the argument names. */
static void by_rank(const struct series *series)
{
	const char *key = series->metric->argument;

	for_each_item(item, series->value)
		put_count(series, "rank",
			  key ? text_at(item, "rank") : json_object_get_string(item),
			  key ? number_at(item, key) : 1);
}

/* Writes 1, with the fields that the argument lists as labels; with no argument, all fields. */
static void as_labels(const struct series *series)
{
	const char *wanted = series->metric->argument;
	struct printbuf *labels = printbuf_new();
	struct series labelled = *series;

	sprintbuf(labels, "%s", series->labels);
	json_object_object_foreach(series->metric->key ? series->value : series->row, key, value) {
		char word[64];

		snprintf(word, sizeof(word), " %s ", key);
		if (!wanted || strstr(wanted, word))
			add_label(labels, key, json_object_get_string(value));
	}
	labelled.labels = labels->buf;
	put_count(&labelled, NULL, NULL, 1);
	printbuf_free(labels);
}

static void as_histogram(const struct series *series)
{
	const struct weir_latencies *latencies = latencies_of(series->row);
	uint64_t count = 0;
	char bound[32];

	for (int bin = 0; bin < WEIR_LATENCY_BINS; count += latencies->bins[bin++]) {
		if (bin < FIRST_BUCKET_BIN || bin > LAST_BUCKET_BIN || bin % BINS_PER_BUCKET)
			continue;
		snprintf(bound, sizeof(bound), "%.10g", latencies_bin_ns(bin) / NS_PER_S);
		fprintf(begin(series, "_bucket", "le", bound), "%" PRIu64 "\n", count);
	}
	fprintf(begin(series, "_bucket", "le", "+Inf"), "%" PRIu64 "\n", count);
	fprintf(begin(series, "_sum", NULL, NULL), "%.9f\n", (double)latencies->sum_ns / NS_PER_S);
	fprintf(begin(series, "_count", NULL, NULL), "%" PRIu64 "\n", count);
}

/* clang-format off */
#define GAUGE(name)   "weir_" name, "gauge"
#define COUNTER(name) "weir_" name "_total", "counter"

static const struct family box_family = { .metrics = (const struct metric[]){
	{ GAUGE("build_info"), "build", as_labels, NULL, "What 'weir --version' says of the controller" },
	{ GAUGE("draining"), "draining", as_truth, NULL, "Whether the box is draining" },
	{ GAUGE("pool_slots"), "slots", as_number, NULL, "Slots in the pool" },
	{ GAUGE("pool_held_slots"), "slots_held", as_number, NULL, "Slots that jobs and subsets hold" },
	{ COUNTER("packets"), "packets", by_key, "kind", "Packets, by what became of them" },
	{ COUNTER("drops"), "drops", by_key, "reason", "Dropped packets" },
	{ COUNTER("refused_joins"), "refused_joins", by_key, "reason", "Joins that the controller refused" },
	{ 0 },
} };

static const struct family interfaces = { &box_family, "interfaces", "name", "interface", (const struct metric[]){
	{ GAUGE("interface_info"), NULL, as_labels, " mode sends_by results faults ", "How Weir uses the interface" },
	{ GAUGE("interface_attached"), "prog_id", as_truth, NULL, "Whether Weir's program is on it" },
	{ GAUGE("interface_up"), "link", as_match, "up", "Whether its link is up" },
	{ 0 },
} };

static const struct family tenants = { &box_family, "tenants", "name", "tenant", (const struct metric[]){
	{ GAUGE("tenant_jobs"), "jobs_held", as_number, NULL, "The tenant's jobs and subsets" },
	{ GAUGE("tenant_max_jobs"), "jobs", as_number, NULL, "Its quota of jobs and subsets" },
	{ GAUGE("tenant_held_slots"), "slots_held", as_number, NULL, "Slots that they hold" },
	{ GAUGE("tenant_max_slots"), "slots", as_number, NULL, "Its quota of slots" },
	{ 0 },
} };

/* Prometheus keeps the label "job" for itself. */
static const struct family jobs = { &box_family, "jobs", "name", "job_name", (const struct metric[]){
	{ GAUGE("job_joining"), "state", as_match, "joining", "Whether the job's ranks are joining" },
	{ GAUGE("job_running"), "state", as_match, "running", "Whether it runs" },
	{ GAUGE("job_ranks"), "size", as_number, NULL, "The size of its run" },
	{ GAUGE("job_max_ranks"), "ranks", as_number, NULL, "The most ranks that a run may have" },
	{ GAUGE("job_absent_ranks"), "absent", as_length, NULL, "Ranks below 64 that have not joined, or have left or died" },
	{ GAUGE("job_waiting_for"), "waiting_for", by_rank, NULL, "There for each rank that the job is waiting for" },
	{ GAUGE("job_held_slots"), "held", as_number, NULL, "Slots that its run holds" },
	{ GAUGE("job_max_slots"), "slots", as_number, NULL, "The most slots that a run may hold" },
	{ COUNTER("job_calls"), "calls", as_number, NULL, "Calls that have opened" },
	{ COUNTER("job_late_calls"), "late", by_rank, "calls", "Calls that a quorum made without the rank" },
	{ COUNTER("job_bytes"), "bytes", as_number, NULL, "Payload added, from all members together" },
	{ COUNTER("job_results"), "results", as_number, NULL, "Rounds completed" },
	{ COUNTER("job_retries"), "retries", as_number, NULL, "Results sent again to one rank" },
	{ 0 },
} };

static const struct family services = { &box_family, "services", "name", "service", (const struct metric[]){
	{ GAUGE("service_info"), NULL, as_labels, " listen protocol policy ", "How the service is set up" },
	{ GAUGE("service_address_present"), "address", as_match, "present", "Whether the box has its address" },
	{ GAUGE("service_round_trip_seconds"), "round_trip_us", from_us, NULL, "To a queue and back, with no work done" },
	{ COUNTER("service_requests"), "requests", as_number, NULL, "Its requests, of all types" },
	{ 0 },
} };

static const struct family types = { &services, "types", "type", "type", (const struct metric[]){
	{ GAUGE("type_info"), NULL, as_labels, " group ", "The group that serves the type" },
	{ GAUGE("type_cost_seconds"), "cost_us", from_us, NULL, "How long a queue works on such a request, as learned" },
	{ COUNTER("type_requests"), "requests", as_number, NULL, "Its requests" },
	{ "weir_type_latency_seconds", "histogram", NULL, as_histogram, NULL, "From a request's leaving the box to its first reply" },
	{ 0 },
} };

static const struct family groups = { &services, "groups", "name", "group", (const struct metric[]){
	{ GAUGE("group_queues"), "cores", as_number, NULL, "Queues that the group's requests go to" },
	{ 0 },
} };

static const struct family queues = { &services, "queues", "queue", "queue", (const struct metric[]){
	{ GAUGE("queue_info"), NULL, as_labels, " state group ", "The queue's state and group" },
	{ GAUGE("queue_active"), "state", as_match, "active", "Whether it is in use and has a path" },
	{ GAUGE("queue_silent"), "health", as_match, "silent", "Whether it has stopped answering" },
	{ GAUGE("queue_refusing"), "health", as_match, "refusing", "Whether nothing listens on its port" },
	{ GAUGE("queue_failing"), "health", as_match, "failing", "Whether it answers with failures" },
	{ GAUGE("queue_stale"), "health", as_match, "stale", "Whether its server has missed writes" },
	{ GAUGE("queue_slow"), "health", as_match, "slow", "Whether it is slower than the others" },
	{ GAUGE("queue_depth"), "depth", as_number, NULL, "Requests that the scheduler takes it to hold" },
	{ COUNTER("queue_requests"), "requests", as_number, NULL, "Requests sent to it" },
	{ COUNTER("queue_failures"), "failures", as_number, NULL, "Requests that it answered with a failure" },
	{ COUNTER("queue_reply_packets"), "reply_packets", as_number, NULL, "Datagrams that it answered with" },
	{ 0 },
} };
/* clang-format on */

/*
 * The family's rows, keyed by their labels. Prometheus refuses a series that is there twice, as
 * when an interface has the name of one that is gone, so the last such row wins.
 */
/* NOLINTNEXTLINE(misc-no-recursion): a family has two ancestors at most */
static json_object *rows_of(const struct family *family, json_object *box)
{
	json_object *rows = json_object_new_object();
	scoped_object *parents = NULL;
	struct printbuf *labels;

	if (!family->parent) {
		json_object_object_add(rows, "", json_object_get(box));
		return rows;
	}
	parents = rows_of(family->parent, box);
	labels = printbuf_new();
	json_object_object_foreach(parents, inherited, parent) {
		for_each_item(row, json_object_object_get(parent, family->list)) {
			printbuf_reset(labels);
			sprintbuf(labels, "%s", inherited);
			add_label(labels, family->label, text_at(row, family->key));
			json_object_object_add(rows, labels->buf, json_object_get(row));
		}
	}
	printbuf_free(labels);
	return rows;
}

static void write_family(const struct family *family, json_object *box, FILE *out)
{
	scoped_object *rows = rows_of(family, box);

	for (const struct metric *metric = family->metrics; metric->name; metric++) {
		fprintf(out, "# HELP %s %s.\n# TYPE %s %s\n", metric->name, metric->help,
			metric->name, metric->type);
		json_object_object_foreach(rows, labels, row) {
			json_object *value =
				metric->key ? json_object_object_get(row, metric->key) : NULL;

			metric->write(&(struct series){ out, metric, labels, row, value });
		}
	}
}

static double requests_of(json_object *type)
{
	return (double)number_at(type, "requests");
}

void metrics_write(json_object *box, FILE *out)
{
	static const struct family *const families[] = {
		&box_family, &interfaces, &tenants, &jobs, &services, &types, &groups, &queues
	};
	json_object *all = put_list(box, "services");

	describe_version(put_object(box, "build"));
	for_each_item(service, all)
		list_keep_heaviest(put_list(service, "types"), MAX_TYPES / list_length(all),
				   requests_of);
	for (size_t i = 0; i < ARRAY_SIZE(families); i++)
		write_family(families[i], box, out);
}
