/* SPDX-License-Identifier: MIT */
/*
 * Steering requests to local queues. A cpumap takes a frame to its queue's CPU. Where the server's
 * sockets share a port, a program attached to them then picks the queue's socket.
 */
#pragma once

#include "control/state/state.h"

/* Fails unless the CPUs exist and, where they share a port, each has a socket or none has yet. */
int locals_check(const struct weir_endpoint *endpoint, unsigned int first_cpu,
		 unsigned int last_cpu, bool share_port);

/* Also takes up a restarted server's sockets. Returns 1, with a sentence, if one is not running. */
int locals_sync(struct state *state);
/* Takes Weir's program off every server's sockets. */
void locals_release(const struct state *state);

/* Gives the sockets that are being steered the state's present program. */
int locals_renew(const struct state *state);
