// SPDX-License-Identifier: MIT
#include "cli/monitor/trace_event.h"

#include <ctype.h>

#include "cli/base/result.h"
#include "common/ranks.h"
#include "control/service/queues.h"
#include "lib/internal.h"
#include "plan/service/types.h"

#define EVENT_NAME(constant, word, meaning)  [WEIR_TRACE_##constant] = #word,
#define CHOICE_NAME(constant, word, meaning) [WEIR_CHOICE_##constant] = #word,
#define REASON_NAME(name, meaning)	     #name,

/* Much of an event is copied from a packet, so an index may be any number. */
#define NAME_IN(names, index) \
	(((size_t)(index) < ARRAY_SIZE(names) ? (names)[index] : NULL) ?: "unknown")

static const char *const event_names[WEIR_TRACE_KINDS] = { TRACE_EVENTS(EVENT_NAME) };
static const char *const choice_names[WEIR_CHOICES] = { TRACE_CHOICES(CHOICE_NAME) };
static const char *const reason_names[] = { WEIR_DROP_REASONS(REASON_NAME) };
static const char *const packet_names[] = {
	[WEIR_KIND_OPEN] = "open",	     [WEIR_KIND_DATA] = "data",
	[WEIR_KIND_POLL] = "poll",	     [WEIR_KIND_PROBE] = "probe",
	[WEIR_KIND_HEARTBEAT] = "heartbeat", [WEIR_KIND_LEAVE] = "leave",
	[WEIR_KIND_ABORT] = "abort",	     [WEIR_KIND_RESULT] = "result",
	[WEIR_KIND_STATUS] = "status",	     [WEIR_KIND_ECHO] = "echo",
	[WEIR_KIND_JOIN] = "join",	     [WEIR_KIND_ANSWER] = "answer",
};

/* The job's name in a join is whatever its sender wrote, so it may be unprintable or unended. */
static void put_name(json_object *line, const char *key, const char *name, size_t size)
{
	char text[WEIR_NAME_LEN + 1] = "";

	for (size_t i = 0; i < size && name[i]; i++)
		text[i] = isgraph((unsigned char)name[i]) ? name[i] : '?';
	if (text[0])
		put_text(line, key, text);
}

static void describe_call(const struct weir_call *call, json_object *line)
{
	bool coded = call->collective == WEIR_COLLECTIVE_CODED;
	unsigned int collective = coded ? WEIR_COLLECTIVE_ALLREDUCE : call->collective;

	if (collective == WEIR_COLLECTIVE_INVALID) {
		put_text(line, "collective", "refused");
		return;
	}
	put_text(line, "collective", NAME_IN(collective_names, collective));
	if (collective >= WEIR_COLLECTIVE_BARRIER)
		return;
	put_number(line, "count", call->count);
	put_text(line, "type", call->type < TYPE_COUNT ? types[call->type].name : "unknown");
	if (collective <= WEIR_COLLECTIVE_REDUCE_SCATTER)
		put_text(line, "op", NAME_IN(op_names, call->op & ~WEIR_OP_CONFIRMED));
	if (collective == WEIR_COLLECTIVE_REDUCE || collective == WEIR_COLLECTIVE_BROADCAST)
		put_number(line, "root", call->root);
	if (coded)
		put_number(line, "partitions", call->partitions);
}

static void describe_round(const struct weir_trace_event *event, json_object *line)
{
	const struct weir_traced_round *round = &event->round;

	if (!round->kind)
		return;
	if (event->kind == WEIR_TRACE_DROP)
		put_text(line, "packet", NAME_IN(packet_names, round->kind));
	if (round->kind == WEIR_KIND_JOIN || round->kind == WEIR_KIND_ANSWER)
		return;
	if (round->rank != WEIR_NO_RANK)
		put_number(line, "rank", round->rank);
	put_number(line, "slot", round->slot);
	put_number(line, "round", round->seq);
	if (event->kind == WEIR_TRACE_QUORUM)
		for_each_rank(rank, round->late)
			list_number(put_list(line, "late"), rank);
	if (event->kind == WEIR_TRACE_CALL && round->conflict)
		put_flag(line, "conflict", true);
	else if (event->kind == WEIR_TRACE_OPEN || event->kind == WEIR_TRACE_CALL ||
		 event->kind == WEIR_TRACE_QUORUM)
		describe_call(&round->call, line);
}

static void put_queue(json_object *line, const char *key, const struct weir_traced_queue *traced)
{
	const struct weir_queue queue = { .kind = traced->kind,
					  .cpu = traced->cpu,
					  .path.peer = traced->peer };

	if (traced->peer.port)
		put_text(line, key, queue_text(&queue).text);
}

/* Names the type from the event alone, since the service may have changed or gone by now. */
static struct type_text type_of(const struct weir_traced_request *request)
{
	const struct weir_service service = { .protocol = request->protocol,
					      .type_at.length = request->type_length };
	static struct weir_plan plan;

	if (request->type >= WEIR_FIRST_WIDE_TYPE && request->type != WEIR_OTHER_TYPE)
		plan.wide_types[request->type - WEIR_FIRST_WIDE_TYPE] = request->wide_type;
	return type_text(&service, &plan, request->type);
}

static void describe_request(const struct weir_trace_event *event, json_object *line)
{
	const struct weir_traced_request *request = &event->request;

	if (request->protocol) {
		put_endpoint(line, "client", &request->client);
		put_number(line, "id", request->id);
		put_text(line, "type", type_of(request).text);
		put_name(line, "group", request->group, sizeof(request->group));
	} else if (event->kind == WEIR_TRACE_REPLY) {
		put_endpoint(line, "client", &event->to);
	}
	put_queue(line, "queue", &request->queue);
	if (event->kind == WEIR_TRACE_REQUEST || event->kind == WEIR_TRACE_BOUNCE) {
		put_text(line, "why", NAME_IN(choice_names, request->choice));
		put_number(line, "outstanding", request->outstanding);
		put_queue(line, "clone", &request->clone);
	}
	if (event->kind == WEIR_TRACE_REPLY && request->protocol)
		put_us(line, "latency_us", (double)request->latency_ns);
}

void describe_event(const struct weir_trace_event *event, json_object *line)
{
	bool dropped = event->kind == WEIR_TRACE_DROP;

	put_text(line, "event", NAME_IN(event_names, event->kind));
	if (dropped)
		put_text(line, "reason", NAME_IN(reason_names, event->reason));
	put_name(line, event->subject == WEIR_SUBJECT_JOB ? "job" : "service", event->name,
		 sizeof(event->name));
	if (event->kind == WEIR_TRACE_BOUNCE || (dropped && event->subject))
		put_endpoint(line, "from", &event->from);
	if (dropped && event->subject) {
		put_endpoint(line, "to", &event->to);
		put_number(line, "bytes", event->length);
	}
	if (event->subject == WEIR_SUBJECT_JOB)
		describe_round(event, line);
	else if (event->subject == WEIR_SUBJECT_SERVICE)
		describe_request(event, line);
}
