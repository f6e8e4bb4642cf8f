// SPDX-License-Identifier: MIT
/* weir backend */
#include "cli/cmd/cmd.h"
#include "common/address.h"
#include "control/service/backends.h"
#include "control/service/health.h"
#include "control/service/queues.h"
#include "control/state/map.h"
#include "plan/service/types.h"

static const char *state_name(const struct state *state, const struct weir_queue *queue,
			      int outstanding)
{
	struct weir_port attached;

	if (queue->state == WEIR_QUEUE_DRAINED)
		return outstanding ? "draining" : "drained";
	if (queue->path.ifindex && map_get(state->ports, queue->path.ifindex, &attached))
		return "unreachable";
	return queue->path.ifindex || queue->kind != WEIR_QUEUE_REMOTE ? "active" : "unresolved";
}

static const char *replica_name(const struct service *service, const struct weir_queue *queue)
{
	if (queue->stale)
		return "stale";
	if (!service->config.copies_writes)
		return NULL;
	return queue->first ? "first" : "copy";
}

/* The scheduler's count never falls for a lost reply, so after the service's timeout it reads 0. */
static unsigned int depth_of(const struct service *service, const struct weir_outlook *outlook,
			     const struct weir_load *load)
{
	return now_ns() < load->ledger.last_sent_ns + weir_timeout_ns(&service->config) ?
		       outlook->outstanding :
		       0;
}

static void describe_served(const struct service *service, const struct weir_served *served,
			    json_object *types)
{
	for (unsigned int type = 0; type < WEIR_MAX_TYPES; type++) {
		struct type_text name = type_text(&service->config, &service->plan, type);

		/* Several indexes may go by the name "other". */
		if (served->requests[type])
			put_number(types, name.text,
				   served->requests[type] + number_at(types, name.text));
	}
}

static int describe_queue(const struct service *service, unsigned int index,
			  const struct weir_outlook *outlook, enum health health, json_object *row)
{
	const struct weir_queue *queue = &service->queues[index];
	const struct state *state = service->state;
	/* Counting copies the queue's whole table of requests, which is too slow for peeking. */
	int outstanding = state->peeking && queue->state != WEIR_QUEUE_DRAINED ?
				  0 :
				  queue_outstanding(state, index);
	struct weir_served served;
	struct weir_load load;
	int err = outstanding < 0 ? outstanding : map_get_locked(state->loads, index, &load);

	err = err ?: map_get(state->served, index, &served);
	if (err)
		return err;
	put_text(row, "queue", queue_text(queue).text);
	put_text(row, "state", state_name(state, queue, outstanding));
	put_text(row, "health", health_word(health));
	put_text(row, "replica", replica_name(service, queue));
	put_text(row, "group", service->plan.groups[service->plan.queue_group[index]].name);
	put_number(row, "requests", served_total(&served));
	put_number(row, "reply_packets", load.replies);
	put_number(row, "failures", load.ledger.failures);
	put_number(row, "depth", depth_of(service, outlook, &load));
	if (state->peeking)
		return 0;
	put_number(row, "outstanding", outstanding);
	describe_served(service, &served, put_object(row, "types"));
	return 0;
}

int describe_queues(const struct service *service, json_object *list)
{
	enum health healths[WEIR_MAX_QUEUES];
	struct weir_board board;
	int err = map_get(service->state->board, 0, &board);

	if (!err)
		health_judge(service, &board, now_ns(), healths);
	for (unsigned int i = 0; i < WEIR_MAX_QUEUES && !err; i++)
		if (service_owns(service, i))
			err = describe_queue(service, i, &board.queues[i], healths[i],
					     service_row(service, list));
	return err;
}

/* An action that succeeds with a warning returns 1, and leaves the warning as the last error. */
static int change(const struct args *args, json_object *result,
		  int (*action)(struct service *service, const struct backend *backend))
{
	scoped_state state = unopened_state();
	struct backend backend;
	struct service service;
	int err = as_usage(backend_parse(args->words[1], &backend));

	err = err ?: open_service(args, &state, &service);
	if (err)
		return err;
	err = action(&service, &backend);
	if (err > 0)
		take_note(result, last_error());
	return err < 0 ? err : describe_queues(&service, put_list(result, "backends"));
}

static int add(const struct args *args, json_object *result)
{
	return change(args, result, backend_add);
}

static int drain(const struct args *args, json_object *result)
{
	return change(args, result, backend_drain);
}

static int del(const struct args *args, json_object *result)
{
	return change(args, result, backend_delete);
}

static int list(const struct args *args, json_object *result)
{
	return list_for_services(args, describe_queues, put_list(result, "backends"));
}

#define NAMES_A_BACKEND .usage = "SERVICE ADDR:PORT[-PORT][@CPU[-CPU]]", .words = { 2, 2 }

const struct command backend_commands[] = {
	{
		.name = "backend add",
		NAMES_A_BACKEND,
		.summary = "Add one server, with a queue for each port",
		.details =
			"A range that overlaps a server's queues adds to that server, and puts any that\n"
			"were drained back into use. On an offloaded NIC, rx:FIRST[-LAST] names receive queues.\n"
			"For a server on this host, @ gives each port its CPU. One port with several CPUs is\n"
			"that many SO_REUSEPORT sockets.",
		.run = add,
	},
	{
		.name = "backend list",
		.usage = "[SERVICE]",
		.summary = "List the queues, and the types that each has served",
		.words = { 0, 1 },
		.run = list,
	},
	{
		.name = "backend drain",
		NAMES_A_BACKEND,
		.summary = "Send queues no new requests, and still return their replies",
		.run = drain,
	},
	{
		.name = "backend del",
		NAMES_A_BACKEND,
		.summary = "Drain queues, wait for their replies, and delete them",
		.run = del,
	},
	{ 0 },
};
