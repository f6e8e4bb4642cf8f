/* SPDX-License-Identifier: MIT */
/*
 * Reading a state of an older layout with today's code. The maps that hold what an operator has set
 * up are copied, field by field, into unpinned maps of today's layout. So no code knows any older
 * layout, as long as such a field keeps its name, and zero in a new one means its default.
 */
#pragma once

#include "control/state/state.h"

/*
 * For a state whose opening failed with -ESTALE. It gives that its settings, and those copies as
 * its maps; the other maps stay closed, and it is still not present. Fails with -ENOENT, once it
 * has copied the rest, if a pin is lost.
 */
int stored_open(struct state *state);
