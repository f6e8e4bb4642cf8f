/* SPDX-License-Identifier: MIT */
/* The process that admits workers, and keeps leases, routes and neighbours fresh. */
#pragma once

#include "control/state/state.h"

struct controller_owner {
	/* Told, as a sentence, of what happens. */
	void (*log)(void *context, const char *sentence);
	/* Called once all is set up, with SIGINT and SIGTERM blocked. A failure ends the run. */
	int (*started)(void *context);
	void *context;
};

/* Takes a locked state. Runs until SIGINT or SIGTERM, or until the state is removed. */
int controller_run(struct state *state, unsigned int port, const struct controller_owner *owner);
