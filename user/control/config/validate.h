/* SPDX-License-Identifier: MIT */
/* Checking a wanted configuration against this host, to find mistakes before anything changes. */
#pragma once

#include "control/attach/interfaces.h"
#include "control/config/config.h"

/* Also copies from present what wanted leaves open: keys, modes, and which queues are drained. */
int validate_config(const struct state *state, const struct config *present, struct config *wanted);
/* Finds the way to each new queue, for which the interfaces must be attached. */
int validate_queues(const struct state *state, const struct config *present, struct config *wanted,
		    const struct logger *notes);
