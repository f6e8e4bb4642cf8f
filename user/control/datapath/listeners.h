/* SPDX-License-Identifier: MIT */
/* Which of the box's addresses and ports the XDP program takes as its own. */
#pragma once

#include "control/state/state.h"

/* Fails with -EADDRINUSE if a service or aggregation has the endpoint. */
int listeners_check_free(const struct state *state, const struct weir_endpoint *endpoint);
/* Fails with -EADDRINUSE if a service has the port, on any address. */
int listeners_check_port(const struct state *state, unsigned int port);
/* Whether a UDP socket of this host is bound there. */
bool listeners_has_socket(const struct weir_endpoint *endpoint);

int listeners_add_aggregation(const struct state *state, const struct weir_endpoint *endpoint);
/* Listens for aggregation on port at each of the host's addresses, and no longer elsewhere. */
int listeners_sync_aggregation(const struct state *state, unsigned int port);

int listeners_set(const struct state *state, const struct weir_endpoint *endpoint,
		  const struct weir_listener *listener);
int listeners_delete(const struct state *state, const struct weir_endpoint *endpoint);
