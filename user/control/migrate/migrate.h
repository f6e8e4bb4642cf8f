/* SPDX-License-Identifier: MIT */
/*
 * Converting a state of an older layout. Its tenants, jobs and services are added, as a command
 * would add them, to a new state that is built aside. One rename exchanges the two, and then the
 * interfaces get the new programs.
 *
 * A kill before the rename leaves the old state whole and serving, and the next migration starts
 * again. After it the new state is whole, and the next migration only finishes.
 *
 *   stored   copies the old maps into maps of today's layout, so that today's code can read them
 *   convert  copies one value for it, by matching the names in the two versions' BTF
 *   migrate  builds the new state from those copies, and puts it into force
 */
#pragma once

#include "control/attach/interfaces.h"

/* For a state whose opening for writing failed with -ESTALE. On success it is open as usual. */
int migrate(struct state *state, const struct logger *notes);
/* For such a state too. Opens just enough of it for interfaces_detach_all(). */
int migrate_open_for_removal(struct state *state);
