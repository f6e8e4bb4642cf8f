/* SPDX-License-Identifier: MIT */
/*
 * This folder is 'weir serve': the process around the controller of user/control/daemon.
 *
 *   serve    opens the state, starts the other parts, and runs the controller until it stops
 *   reload   applies --config, and forks a child that applies it again at each SIGHUP, and that
 *            changes modes for the controller
 *   http     answers /ready and /metrics
 *   metrics  writes the box's description, as 'weir status' has it, for Prometheus
 *
 * The HTTP listener has its own threads and never takes the state's lock, so that a slow client
 * holds up neither the controller nor a command.
 */
#pragma once

#include "cli/base/result.h"
#include "control/state/state.h"
#include "control/sys/logger.h"

/* reload.c */

/*
 * Applies the file now, and again at each SIGHUP, unless path is NULL. It forks, so call it with no
 * state open and no other thread.
 */
int reload_start(const char *path, const struct logger *logger);
/* Asks the child to give each interface the mode that its faults call for. */
int reload_modes(void);
/* Waits for any reload that is under way, so the caller must not hold the state's lock. */
void reload_stop(void);

/* http.c */
struct http {
	int listener; /* -1 if there is none, or once the daemon has taken it over */
	struct MHD_Daemon *daemon;
};

/* Reads [ADDR:]PORT. The address is the loopback one unless it is given. */
int http_parse(const char *text, struct weir_endpoint *endpoint);
int http_listen(struct http *http, const struct weir_endpoint *endpoint);
/* The threads inherit the caller's capabilities and signal mask. The state must outlast it. */
int http_start(struct http *http, const struct state *state);
void http_close(struct http *http);

/* metrics.c */

/* Takes the rarest types out of box, if it has too many. */
void metrics_write(json_object *box, FILE *out);
