/* SPDX-License-Identifier: MIT */
/*
 * Lays a plan's queues out so that each group is one range of order[], from which the XDP program
 * picks. Learned groups come first, by rising cost, so the idle queues that a group may borrow are
 * those that follow its own.
 */
#pragma once

#include <stdbool.h>

#include "layout.h"

/*
 * Fills in order[], count and each group's range from queue_group[]. in_use has WEIR_MAX_QUEUES
 * entries. No type is left unserved: a group with no queue in use borrows the default group's, and
 * the default group then everyone's.
 */
void plan_arrange(struct weir_plan *plan, const bool *in_use);

/* Gives a group's types and queues back to the default group. */
void plan_dissolve(struct weir_plan *plan, unsigned int group);
/* Dissolves all learned groups. */
void plan_unlearn(struct weir_plan *plan);
