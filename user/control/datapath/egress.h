/* SPDX-License-Identifier: MIT */
/*
 * The devmaps through which frames leave. Each entry names an interface, and the program that
 * finishes a frame on its way out there.
 */
#pragma once

#include "control/state/state.h"

/* Gives each attached interface, and each member of an attached bond, its entry in weir_egress. */
int egress_sync(const struct state *state);

/* Points an entry of a devmap at an interface, through the program that finishes frames. */
int egress_set_entry(const struct state *state, int devmap, __u32 key, __u32 ifindex);

/* Points every entry of every devmap at the state's present program. */
int egress_renew(const struct state *state);

/* Gives an attached interface the devmap through which requests are cloned, unless it has one. */
int egress_add_twins(const struct state *state, __u32 ifindex);
/*
 * Counts the copies that the kernel has left out of broadcasts, of which no tracepoint tells. The
 * latest copies may still be on their way, so this goes by those that were due at the last call,
 * which it keeps in due_before. The count is thus never too high, and is exact once traffic pauses.
 */
int egress_count_skipped(const struct state *state, __u64 *due_before);
