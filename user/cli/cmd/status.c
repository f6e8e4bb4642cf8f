// SPDX-License-Identifier: MIT
/* weir status, and the description of the whole box that it shares with top and the metrics. */
#include "cli/cmd/cmd.h"

#include "control/job/jobs.h"
#include "control/job/pool.h"
#include "control/state/map.h"
#include "doctor/doctor.h"

#define PEEK_TRIES    3
#define PEEK_PAUSE_MS 20

#define PUT_EVENT(name, meaning)   put_number(packets, #name, counters.packets.name);
#define PUT_DROP(name, meaning)	   put_number(drops, #name, counters.drops.name);
#define PUT_REFUSAL(name, meaning) put_number(refused, #name, joins.name);

static int describe_counters(const struct state *state, json_object *result)
{
	json_object *packets = put_object(result, "packets"), *drops = put_object(result, "drops");
	json_object *refused = put_object(result, "refused_joins");
	struct weir_refused_joins joins;
	struct weir_counters counters;
	int err = map_sum_cpus(state->counters, 0, &counters, sizeof(counters));

	err = err ?: map_get(state->refusals, 0, &joins);
	if (err)
		return err;
	WEIR_EVENTS(PUT_EVENT)
	WEIR_DROP_REASONS(PUT_DROP)
	WEIR_REFUSED_JOINS(PUT_REFUSAL)
	return 0;
}

static int describe_pool(const struct state *state, json_object *result)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(state, jobs);

	if (err)
		return err;
	put_number(result, "slots", WEIR_MAX_SLOTS);
	put_number(result, "slots_held",
		   (uint64_t)pool_use(jobs, POOL_ANY_TENANT).held * WEIR_PAGE_SLOTS);
	return 0;
}

/* Within the description of a service, its rows need not name it. */
static int describe_part(const struct service *service, service_describer *describe,
			 json_object *list)
{
	int err = describe(service, list);

	for_each_item(row, list)
		json_object_object_del(row, "service");
	return err;
}

static int describe_whole_service(const struct service *service, json_object *list)
{
	json_object *object = list_object(list);
	uint64_t requests = 0;
	int err;

	describe_service(service, object);
	put_us(object, "round_trip_us", service->plan.round_trip_ns);
	put_number(object, "requests", 0); /* keeps the total's place before the tables */
	err = describe_part(service, describe_types, put_list(object, "types"));
	for_each_item(type, put_list(object, "types"))
		requests += number_at(type, "requests");
	put_number(object, "requests", requests);
	err = err ?: describe_part(service, describe_groups, put_list(object, "groups"));
	return err ?: describe_part(service, describe_queues, put_list(object, "queues"));
}

/*
 * Opens the host's own state or, if it has none, that of a 'weir run'. Its controller is the only
 * writer of that one, so it is read without the lock. Any others get a note. Searching /proc takes
 * too long for callers that ask again and again, so those do it only for want of a state.
 */
static int open_box(struct state *state, enum state_access access, struct temporary_boxes *boxes,
		    json_object *result)
{
	int err = state_open(state, access);
	const bool is_absent = err == -ENOENT && !folders_have_state(state);

	boxes->count = 0;
	if (is_absent || (!err && access != STATE_PEEK))
		find_temporary_boxes(boxes);
	if (is_absent && boxes->count) {
		state_close(state);
		err = state_open_in(state, boxes->dirs[0], STATE_PEEK);
	}
	for (unsigned int i = 0; i < boxes->count; i++)
		if (strcmp(boxes->dirs[i], state->dir) != 0)
			put_note(result,
				 "'weir run' has another box here; WEIR_PIN_DIR=%s shows it",
				 boxes->dirs[i]);
	return err;
}

static int describe_box(enum state_access access, json_object *result)
{
	struct temporary_boxes boxes;
	scoped_state state;
	int err = open_box(&state, access, &boxes, result);

	if (err)
		return err;
	if (state.settings.temporary)
		put_text(result, "started_by", "weir run");
	put_text(result, "pin_dir", state.dir);
	put_number(result, "layout_version", state.settings.layout_version);
	put_text(result, "controller", state_has_controller(&state) ? "running" : "stopped");
	put_flag(result, "draining", state.settings.draining);
	err = describe_pool(&state, result) ?: describe_interfaces(&state, result);
	err = err ?: describe_tenants(&state, put_list(result, "tenants"));
	err = err ?: describe_jobs(&state, put_list(result, "jobs"));
	if (!err)
		err = describe_each_service(&state, describe_whole_service,
					    put_list(result, "services"));
	return err ?: describe_counters(&state, result);
}

int peek_at_box(json_object **box)
{
	for (int tries = 1;; tries++) {
		int err;

		json_object_put(*box);
		*box = json_object_new_object();
		err = describe_box(STATE_PEEK, *box);
		/*
		 * Without the lock, an interface, a queue or a program may go as it is being read.
		 */
		if (err != -ENOENT || tries == PEEK_TRIES)
			return err;
		sleep_ms(PEEK_PAUSE_MS);
	}
}

#define EXPLAIN(name, meaning) "\n  " #name ": " meaning

static int status(const struct args *args, json_object *result)
{
	(void)args;
	return describe_box(STATE_READ, result);
}

const struct command status_commands[] = {
	{
		.name = "status",
		.usage = "[--json]",
		.summary = "Show interfaces, tenants, jobs, services and counters",
		.details = "Packets:" WEIR_EVENTS(EXPLAIN) "\n\nDrops:" WEIR_DROP_REASONS(
			EXPLAIN) "\n\nRefused joins:" WEIR_REFUSED_JOINS(EXPLAIN),
		.run = status,
	},
	{ 0 },
};
