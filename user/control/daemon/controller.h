/* SPDX-License-Identifier: MIT */
/* The process that admits workers, and keeps leases, routes and neighbours fresh. */
#pragma once

#include "control/state/state.h"
#include "control/sys/logger.h"

struct controller_owner {
	struct logger logger;
	/*
	 * Called with the logger's context once all is set up, with SIGINT and SIGTERM blocked. A
	 * failure stops the controller.
	 */
	int (*started)(void *context);
};

/* Takes a locked state. Runs until SIGINT or SIGTERM, or until the state is removed. */
int controller_run(struct state *state, unsigned int port, const struct controller_owner *owner);
