/* SPDX-License-Identifier: MIT */
/*
 * Making the state whole after a process died while it changed it.
 *
 * Each change takes effect in one system call: the write of a job's, tenant's or service's entry,
 * or of a batch of queues or ports. What comes before that can be swept away, and what comes after
 * it can be worked out again from those entries. So it takes no journal, only a sign that a writer
 * died.
 */
#pragma once

#include "control/state/state.h"

/* Settles WEIR_UNSETTLED_MAPS, with no more than the controller's privileges. */
int repair_maps(struct state *state);
/* Settles all that is unsettled. That may remove the state. */
int repair_all(struct state *state);
