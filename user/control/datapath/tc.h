/* SPDX-License-Identifier: MIT */
/*
 * BPF programs at an interface's TC hooks, which are called filters here. This knows nothing of
 * which ones Weir needs. They must run before any other tool's, which could drop a marked frame or
 * end the search with its verdict. So they go on tcx where the kernel has that (Linux 6.6), since
 * it runs first, and otherwise on a clsact qdisc with the first priority. Finding and detaching
 * look at both, since earlier builds used only clsact.
 */
#pragma once

#include "control/datapath/tcx.h"

#define FILTER_PRIORITY 1

/* Returns the id of the filter's program, or 0 if there is no such filter. */
__u32 tc_find(const struct state *state, __u32 ifindex, const struct filter *filter);
/* Fills up to TC_MAX_ENTRIES, in running order: tcx, then clsact's BPF filters of our priority. */
int tc_list(__u32 ifindex, enum bpf_tc_attach_point side, struct tc_entry *entries);
/* Replaces the filter if it is there. On clsact, it makes the qdisc if there is none. */
int tc_attach(const struct state *state, __u32 ifindex, const struct filter *filter, int program);
void tc_detach(const struct state *state, __u32 ifindex, const struct filter *filter);
void tc_detach_from_clsact(__u32 ifindex, const struct filter *filter);

/* Tells all of this namespace, until the process ends, that the program is a Weir's. */
void tc_announce(int program);
/* Finds a program that runs before that one and is no Weir's. Returns whether there is one. */
bool tc_find_ahead(__u32 ifindex, enum bpf_tc_attach_point side, int program,
		   struct tc_entry *other);
/* Moves a filter that has that program to the front. */
int tc_move_first(const struct state *state, __u32 ifindex, const struct filter *filter,
		  int program);

/* A failure counts as yes. */
bool tc_has_qdisc(__u32 ifindex);
/* Removes the qdisc unless it has a filter, and says whether it did. */
bool tc_remove_empty_qdisc(__u32 ifindex);
