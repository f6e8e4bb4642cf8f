/* SPDX-License-Identifier: MIT */
/* Which of the box's addresses and ports the XDP program takes as its own. */
#ifndef WEIR_CONTROL_LISTENERS_H
#define WEIR_CONTROL_LISTENERS_H

#include "common/address.h"
#include "control/state.h"

/* Fails with -EADDRINUSE if a service or aggregation has the endpoint. */
int listeners_check_free(const struct state *state, const struct weir_endpoint *endpoint);
int listeners_add_aggregation(const struct state *state, const struct weir_endpoint *endpoint);
/* Listens for aggregation on port at each of the host's addresses, and no longer at former ones. */
int listeners_sync_aggregation(const struct state *state, unsigned int port);

#endif
