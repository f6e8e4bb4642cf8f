/* SPDX-License-Identifier: MIT */
/* The TC programs on the attached interfaces: the relay at ingress, and the watch at egress. */
#pragma once

#include "control/state/state.h"

/* Gives all ports the relay that any needs, and the watch if it is on; and removes the rest. */
int filters_sync(struct state *state);
int filters_set_watch(struct state *state, bool watch);
/* 0 turns merging off, as do a failure and an interface without GRO. */
int filters_set_merge_port(struct state *state, unsigned int port);

/* Whether something has removed a filter that the interface should have. */
bool filter_is_missing(const struct state *state, __u32 ifindex);
int filters_repair(struct state *state);
/* Takes both off one interface. */
void filters_remove(__u32 ifindex, struct weir_port *port);
