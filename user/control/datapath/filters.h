/* SPDX-License-Identifier: MIT */
/*
 * The TC programs on the attached interfaces. weir_relay, at ingress, sends the frames that XDP
 * cannot. weir_watch, at egress, sees the replies of servers on the box itself. weir_batch,
 * at ingress, aggregates in the place of XDP or behind it. attach/modes.h decides where it goes,
 * and filters_sync() only puts it back behind an XDP program that counts on it.
 */
#pragma once

#include "control/datapath/tc.h"
#include "control/sys/logger.h"

/* Gives every interface the filters that are needed now, and removes those that are not. */
int filters_sync(struct state *state);
int filters_set_watch(struct state *state, bool on);
/* Has results merged at that UDP port. Merging goes off for 0, on a failure, or without GRO. */
int filters_set_merge_port(struct state *state, unsigned int port);

/*
 * For members on the box's own host: puts weir_batch on lo, and the relay behind XDP, which cannot
 * send there. port is the controller's, or 0 to take them off. So does the last interface's detach.
 */
int filters_set_loopback(struct state *state, unsigned int port);
/* If lo should have a filter, makes sure that it has, with the weir_batch that is pinned now. */
int filters_renew_loopback(const struct state *state);
/* Takes it off. The caller saves the settings. */
void filters_remove_loopback(struct state *state);

/* Puts weir_batch on an interface that has a record, in the place of any earlier one. */
int filters_add_batch(const struct state *state, __u32 ifindex);
/* The id of its weir_batch, or 0. On clsact, that may be another instance's. */
__u32 filters_find_batch(const struct state *state, __u32 ifindex);
/* Finds that of another box, unless that is temporary. It takes CAP_SYS_ADMIN. */
bool filters_find_other_batch(const struct state *state, __u32 ifindex, struct tc_entry *other);
void filters_remove_batch(const struct state *state, __u32 ifindex);

/* Whether something has removed a filter that the interface should have. */
bool filter_is_missing(const struct state *state, __u32 ifindex);
int filters_repair(struct state *state);
/* Finds another tool's program that runs before a filter of ours, and so can hide packets from it.
 */
bool filters_find_ahead(const struct state *state, __u32 ifindex, struct tc_entry *other);
/* Moves each filter ahead of any such program, and tells notes. It serves temporary boxes too. */
int filters_keep_first(const struct state *state, const struct logger *notes);

/* Takes the relay and the watch off one interface, and the qdisc too if it is ours and now empty.
 */
void filters_remove(const struct state *state, __u32 ifindex, struct weir_port *record);
/* Removes what is pinned for an interface, which may be gone. */
void filters_forget(const struct state *state, __u32 ifindex);
