/* SPDX-License-Identifier: MIT */
/* Keeping the ways out in step with the attached interfaces. */
#pragma once

#include "control/state/state.h"

/* Gives each port, and each member of a bond that is one, its entry in the egress devmap. */
int egress_sync(const struct state *state);

/* Points an entry of a devmap at an interface, through the program that finishes frames. */
int egress_set_entry(const struct state *state, int devmap, __u32 key, __u32 ifindex);

/* Points every entry of every devmap at the state's present program. */
int egress_renew(const struct state *state);

/* Gives a port the devmap through which requests are cloned, unless it has one. */
int egress_add_twins(const struct state *state, __u32 ifindex);
