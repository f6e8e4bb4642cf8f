/* SPDX-License-Identifier: MIT */
/*
 * Taking over a state of an older layout. Its tenants, jobs and services are added, as a command
 * would add them, to a new state that is built aside. One rename exchanges the two, and then the
 * interfaces get the new programs.
 *
 * A kill before the rename leaves the old state whole and serving, and the next migration starts
 * again. After it the new state is whole, and the next migration only finishes.
 */
#pragma once

#include "control/attach/interfaces.h"

/* These two are for a state that was opened for writing, which failed with -ESTALE. */

/* Leaves it as a successful state_open() with STATE_CREATE would. */
int migrate(struct state *state, const struct logger *notes);
/* Opens enough of it for interfaces_detach_all(). */
int migrate_open_for_removal(struct state *state);
