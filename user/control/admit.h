/* SPDX-License-Identifier: MIT */
/* The controller's side of joining: it keeps nothing about a worker until it has proved the key. */
#ifndef WEIR_CONTROL_ADMIT_H
#define WEIR_CONTROL_ADMIT_H

#include "common/auth.h"
#include "control/run.h"

struct admitter {
	const struct state *state;
	struct key secret; /* for cookies */
	/* Sends from path->local to path->peer. */
	void (*send)(void *context, const struct weir_join *message, const struct weir_path *path);
	void *context;
};

/* Answers a datagram of any content that came from path->peer to path->local. */
int admit_request(const struct admitter *admitter, struct weir_join *request, size_t length,
		  const struct weir_path *path);

/* Pings the members that have gone quiet. */
void admit_ping_silent(const struct admitter *admitter, const struct run *run, uint64_t now);
/* Takes back a message whose worker's port is closed, as far as ICMP quoted it. */
int admit_bounce(const struct admitter *admitter, const struct weir_join *message, size_t length);

#endif
