/* SPDX-License-Identifier: MIT */
/*
 * The TC programs on the attached interfaces. weir_relay, at ingress, sends the frames that XDP
 * cannot. weir_watch, at egress, sees the replies of servers on the box itself.
 */
#pragma once

#include "control/state/state.h"

/* Gives every interface the filters that are needed now, and removes those that are not. */
int filters_sync(struct state *state);
int filters_set_watch(struct state *state, bool watch);
/* Has results merged at that UDP port. Merging goes off for 0, on a failure, or without GRO. */
int filters_set_merge_port(struct state *state, unsigned int port);

/* The id of weir_batch, if that is the interface's ingress filter; or 0. */
__u32 filters_batch_program(const struct state *state, __u32 ifindex);
/* Whether something has removed a filter that the interface should have. */
bool filter_is_missing(const struct state *state, __u32 ifindex);
int filters_repair(struct state *state);
/* Takes both filters off one interface, and the qdisc too if it is ours and now empty. */
void filters_remove(__u32 ifindex, struct weir_port *record);
