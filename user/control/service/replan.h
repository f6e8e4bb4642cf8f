/* SPDX-License-Identifier: MIT */
/* The controller's learning: it adapts each service's plan to what the box measures. */
#pragma once

#include "control/service/services.h"
#include "plan/service/regroup.h"

/* How often the controller looks. */
#define ADAPT_INTERVAL_NS (10 * NS_PER_MS)

struct replan {
	struct learning *services[WEIR_MAX_SERVICES];
	struct search *searches[WEIR_MAX_SERVICES]; /* one may outlast its service */
	unsigned int busy;			    /* services that had traffic lately */
	bool any;				    /* there is some service */
};

/* Learns from each service's latest replies, and changes its plan if that is worth it. */
int replan_run(struct replan *replan, const struct state *state, uint64_t now);
void replan_free(struct replan *replan);
