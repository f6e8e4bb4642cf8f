/* SPDX-License-Identifier: MIT */
/* The HTTP listener of 'weir serve'. It has its own threads, and never takes the state's lock. */
#pragma once

#include "control/state/state.h"

struct http {
	int listener; /* -1: none, or the daemon has it */
	struct MHD_Daemon *daemon;
};

/* Reads [ADDR:]PORT. The address is the loopback one unless it is given. */
int http_parse(const char *text, struct weir_endpoint *endpoint);
int http_listen(struct http *http, const struct weir_endpoint *endpoint);
/* The threads inherit the caller's capabilities and signal mask. The state must outlast it. */
int http_start(struct http *http, const struct state *state);
void http_close(struct http *http);
