/* SPDX-License-Identifier: MIT */
/* Following the routes and neighbours that lead to the queues. */
#pragma once

#include "control/state/state.h"

/* What queues_refresh() saw last time. */
struct queue_watch {
	__u64 requests[WEIR_MAX_QUEUES];
	__u64 replies[WEIR_MAX_QUEUES];
};

/* Brings every queue's path up to date, and notes which services' addresses are present. */
int queues_refresh(const struct state *state, struct queue_watch *watch);
