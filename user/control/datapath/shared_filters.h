/* SPDX-License-Identifier: MIT */
/*
 * weir_batch on an interface that several boxes of one host may use at once: lo, and those of
 * temporary boxes. Each box's filter leaves the others' packets alone, since their ports differ.
 *
 * The boxes share no state, so a filter's handle says all that another must know of it: the UDP
 * port of its box, whether that box is temporary, and whether Weir made the qdisc. A new filter
 * takes that last bit from those that are there, so whichever goes last removes the qdisc. On tcx
 * none of that is needed: there is no qdisc, and a temporary box's links end with its process.
 */
#pragma once

#include "control/state/state.h"

/* The handle for the filter that the box at that port is about to add. It is never 0. */
__u32 shared_filter_handle(const struct state *state, __u32 ifindex, unsigned int port);
/* Whether the filter is there, with the weir_batch that the state has pinned. */
bool shared_filter_is_own(const struct state *state, __u32 ifindex, __u32 handle);
/* Makes that so. */
int shared_filter_add(const struct state *state, __u32 ifindex, __u32 handle);
void shared_filter_remove(const struct state *state, __u32 ifindex, __u32 handle);
/* Removes, from every interface, the filters of temporary boxes whose ports no socket has. */
int shared_filters_sweep(void);
