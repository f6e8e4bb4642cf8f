/* SPDX-License-Identifier: MIT */
/* Puts an event of 'weir trace' into words. The lists below also give the command's help. */
#pragma once

#include <json-c/json.h>

#include "trace_layout.h"

/* Each list gives the end of a constant's name, its word and its meaning. */
#define TRACE_EVENTS(X)                                                                      \
	X(DROP, drop, "a packet was dropped; 'weir status --help' has the reasons")          \
	X(OPEN, open, "a rank has come to a call")                                           \
	X(CALL, call, "all have, and the call begins")                                       \
	X(QUORUM, quorum, "it begins without the late ranks")                                \
	X(RESULT, result, "a round of data is complete, and sent to all ranks")              \
	X(PARTIAL, partial, "a partial sum is sent to the parent")                           \
	X(RETRY, retry, "a result is sent again to one rank")                                \
	X(REQUEST, request, "a request is sent to a queue, and perhaps a clone to another")  \
	X(BOUNCE, bounce, "a server handed a request back, and it is sent to a queue again") \
	X(REPLY, reply, "a reply is sent to its client")

#define TRACE_CHOICES(X)                                                                    \
	X(IDLE, idle, "it is in the type's group, and had nothing to do")                   \
	X(LEAST_WORK, least_work, "of the group's queues it should be free soonest")        \
	X(BORROWED, borrowed, "it is an idle one of a costlier group")                      \
	X(REFUGE, refuge, "the group's own queues cannot answer")                           \
	X(SILENT, silent, "it is silent: the request tests it, or has nowhere else to go")  \
	X(HASH, hash, "by the client's address and port")                                   \
	X(TURN, turn, "it was its turn in the group")                                       \
	X(SHORTER, shorter, "it had no more requests than another, both drawn at random")   \
	X(DETOUR, detour, "the named queue cannot answer, or this one has a trial")         \
	X(IN_ORDER, in_order, "has its client's earlier requests, and a write is involved") \
	X(SAME_REQUEST, same_request, "an earlier part of the request went there")

/* Adds all but its time to line. */
void describe_event(const struct weir_trace_event *event, json_object *line);
