/* SPDX-License-Identifier: MIT */
/*
 * The controller's half of the services' slow path: docs/services/kernel-path.md. It has a thread
 * of its own, which never takes the state's lock, so that no request waits for a command or for
 * housekeeping.
 */
#pragma once

#include "control/service/services.h"
#include "control/sys/logger.h"

struct slow_path;

/* Close it whether or not this succeeds. The state and the logger must outlast it. */
int slow_path_open(struct slow_path **made, const struct state *state, const struct logger *logger);
/* Takes up the state's programs, which an upgrade may have replaced. */
int slow_path_renew(struct slow_path *slow, const struct state *state);
/* Takes NULL too. */
void slow_path_close(struct slow_path *slow);

/* Why the service does not answer its clients unless 'weir serve' is running; or NULL. */
const char *slow_path_need(const struct service *service);
