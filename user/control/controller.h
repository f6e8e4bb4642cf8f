/* SPDX-License-Identifier: MIT */
/* The process that admits workers, and keeps leases, routes and neighbours fresh. */
#ifndef WEIR_CONTROL_CONTROLLER_H
#define WEIR_CONTROL_CONTROLLER_H

#include "control/state.h"

/* Told, as a sentence, of what happens. */
typedef void controller_logger(void *context, const char *sentence);

/* Takes a locked state. Runs until SIGINT or SIGTERM, or until the state is removed. */
int controller_run(struct state *state, unsigned int port, controller_logger *logger,
		   void *context);

#endif
