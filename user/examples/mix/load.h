/* SPDX-License-Identifier: MIT */
/* Sending requests on a schedule, whatever becomes of the earlier ones. Errors end the program. */
#pragma once

#include "cache.h"
#include "common/address.h"
#include "common/util.h"

/* Enough clients that a hash spreads them fairly evenly over a few queues. */
#define SOCKETS 32
/* So few that no socket uses an id twice. */
#define MAX_REQUESTS 2000000
#define UNANSWERED   UINT64_MAX

struct request {
	uint64_t due_ns;     /* since the start */
	uint64_t latency_ns; /* from then until the reply was whole, or UNANSWERED */
	struct get get;
};

struct target {
	const char *name;
	struct weir_endpoint endpoint;
};

void load_store_values(const struct target *target);
/* Takes the requests in the order that they are due, and returns how many it had time to send. */
size_t load_run(const struct target *target, struct request *requests, size_t count);
