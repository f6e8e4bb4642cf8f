/* SPDX-License-Identifier: MIT */
/* Bringing the state to a configuration: all of it or none, and touching only what differs. */
#pragma once

#include "control/attach/interfaces.h"
#include "control/config/config.h"

/*
 * Finds the mistakes that can be found without a change, and completes wanted. present must be what
 * config_read() gave, under the lock that is still held.
 */
int reconcile_check(const struct state *state, const struct config *present, struct config *wanted,
		    const struct logger *notes);
/* Takes what was checked, and makes the state if it is absent. A failure puts present back. */
int reconcile(struct state *state, const struct config *present, struct config *wanted,
	      const struct logger *notes);
