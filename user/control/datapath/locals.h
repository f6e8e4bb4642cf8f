/* SPDX-License-Identifier: MIT */
/* Keeping the maps, CPUs and sockets for this host's own queues in step with those queues. */
#pragma once

#include "control/state/state.h"

/* Fails unless the CPUs exist and, where they share a port, each has a socket or none has yet. */
int locals_check(const struct weir_endpoint *endpoint, unsigned int first_cpu,
		 unsigned int last_cpu, bool share_port);

/* Also takes up a restarted server's sockets. Returns 1, and says why, if a server is not there. */
int locals_sync(struct state *state);
/* Takes Weir's program off every server's sockets. */
void locals_release(const struct state *state);

/* Gives the sockets that are being steered the state's present program. */
int locals_renew(const struct state *state);
