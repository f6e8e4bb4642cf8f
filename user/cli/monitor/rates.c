// SPDX-License-Identifier: MIT
/* Works out what happened between two descriptions of a box. */
#include "cli/cmd/cmd.h"
#include "cli/monitor/monitor.h"
#include "plan/service/types.h"

/* Part of the box, at both ends of the interval. before is NULL for what is new. */
struct change {
	json_object *before, *now;
	double seconds;
};

static struct change change_at(struct change change, const char *key)
{
	return (struct change){ json_object_object_get(change.before, key),
				json_object_object_get(change.now, key), change.seconds };
}

/* The rows of a list, by the name under key. */
static json_object *index_of(json_object *list, const char *key)
{
	json_object *index = json_object_new_object();

	for_each_item(row, list)
		json_object_object_add(index, text_at(row, key), json_object_get(row));
	return index;
}

static struct change change_of_row(struct change whole, json_object *index, json_object *row,
				   const char *key)
{
	return (struct change){ json_object_object_get(index, text_at(row, key)), row,
				whole.seconds };
}

/*
 * A count that has fallen belongs to something that was deleted and made anew, and so began at 0.
 */
static uint64_t growth(struct change change, const char *key)
{
	uint64_t before = number_at(change.before, key), now = number_at(change.now, key);

	return now < before ? now : now - before;
}

static void put_rate(json_object *row, const char *key, double count, double seconds)
{
	double rate = count / seconds;

	put_real(row, key, rate, rate > 0 && rate < 1 ? 3 : 1);
}

static void put_growth(json_object *row, const char *key, struct change change, const char *count)
{
	put_rate(row, key, (double)growth(change, count), change.seconds);
}

static void copy_keys(json_object *row, struct change change, const char *const *keys)
{
	for (; *keys; keys++)
		json_object_object_add(row, *keys,
				       json_object_get(json_object_object_get(change.now, *keys)));
}

/* Gives the row the present values of those keys. */
#define copy(row, change, ...) copy_keys(row, change, (const char *[]){ __VA_ARGS__, NULL })

static void describe_counters(struct change counters, json_object *rates)
{
	json_object_object_foreach(counters.now, key, count)
		if (count)
			put_growth(rates, key, counters, key);
}

static void describe_late(struct change late, json_object *rates)
{
	scoped_object *index = index_of(late.before, "rank");

	for_each_item(row, late.now) {
		struct change rank = change_of_row(late, index, row, "rank");

		if (growth(rank, "calls"))
			put_growth(rates, text_at(row, "rank"), rank, "calls");
	}
}

static void describe_job_rates(struct change jobs, json_object *list)
{
	scoped_object *index = index_of(jobs.before, "name");

	for_each_item(now, jobs.now) {
		struct change job = change_of_row(jobs, index, now, "name");
		json_object *row = list_object(list);

		copy(row, job, "name", "state", "size", "held", "waiting_for");
		describe_late(change_at(job, "late"), put_object(row, "late_per_s"));
		put_growth(row, "calls_per_s", job, "calls");
		put_rate(row, "mbit_per_s", (double)growth(job, "bytes") * 8 / 1e6, job.seconds);
		put_growth(row, "retries_per_s", job, "retries");
	}
}

/* The histogram of the interval. As in growth(), a bin that has fallen means a new start. */
static struct weir_latencies latencies_between(struct change type)
{
	struct weir_latencies between = *latencies_of(type.now);

	for (int bin = 0; bin < WEIR_LATENCY_BINS && type.before; bin++) {
		if (between.bins[bin] < latencies_of(type.before)->bins[bin])
			return *latencies_of(type.now);
		between.bins[bin] -= latencies_of(type.before)->bins[bin];
	}
	return between;
}

static json_object *row_of_service(struct change service, json_object *list)
{
	json_object *row = list_object(list);

	put_text(row, "service", text_at(service.now, "name"));
	return row;
}

/*
 * When a large raw type loses or gains its index, its old count moves to or from "other", which
 * would look like traffic. So the types together get no more than the service did, and "other",
 * which comes last, gets what is left.
 */
static void describe_type_rates(struct change service, json_object *list)
{
	struct change types = change_at(service, "types");
	scoped_object *index = index_of(types.before, "type");
	uint64_t left = growth(service, "requests");

	for_each_item(now, types.now) {
		struct change type = change_of_row(types, index, now, "type");
		uint64_t requests = strcmp(text_at(now, "type"), OTHER_TYPE_NAME) ?
					    MIN(growth(type, "requests"), left) :
					    left;
		struct weir_latencies latencies = latencies_between(type);
		json_object *row = row_of_service(service, list);

		left -= requests;
		copy(row, type, "type", "group");
		put_rate(row, "requests_per_s", (double)requests, type.seconds);
		copy(row, type, "cost_us");
		put_percentiles(row, &latencies);
	}
}

static void describe_queue_rates(struct change service, json_object *list)
{
	struct change queues = change_at(service, "queues");
	scoped_object *index = index_of(queues.before, "queue");

	for_each_item(now, queues.now) {
		struct change queue = change_of_row(queues, index, now, "queue");
		json_object *row = row_of_service(service, list);

		copy(row, queue, "queue", "group", "depth");
		put_growth(row, "requests_per_s", queue, "requests");
		copy(row, queue, "state", "health");
	}
}

static void describe_service_rates(struct change services, json_object *frame)
{
	json_object *list = put_list(frame, "services"), *types = put_list(frame, "types");
	json_object *queues = put_list(frame, "queues");
	scoped_object *index = index_of(services.before, "name");

	for_each_item(now, services.now) {
		struct change service = change_of_row(services, index, now, "name");
		json_object *row = list_object(list);

		copy(row, service, "name", "listen", "policy");
		put_growth(row, "requests_per_s", service, "requests");
		describe_type_rates(service, types);
		describe_queue_rates(service, queues);
	}
}

json_object *rates_between(json_object *before, json_object *now, double seconds)
{
	const struct change box = { before, now, seconds };
	json_object *frame = json_object_new_object();

	put_real(frame, "time", (double)wall_clock_ns() / NS_PER_S, 3);
	put_real(frame, "interval_ms", seconds * 1e3, 1);
	copy(frame, box, "controller", "draining", "slots", "slots_held");
	describe_counters(change_at(box, "packets"), put_object(frame, "packets_per_s"));
	describe_counters(change_at(box, "drops"), put_object(frame, "drops_per_s"));
	describe_counters(change_at(box, "refused_joins"),
			  put_object(frame, "refused_joins_per_s"));
	describe_job_rates(change_at(box, "jobs"), put_list(frame, "jobs"));
	describe_service_rates(change_at(box, "services"), frame);
	return frame;
}
