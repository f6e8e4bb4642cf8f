/* SPDX-License-Identifier: MIT */
/*
 * The folders of a state's pins, and their locks. Renaming maps/ is the one step that makes a state
 * exist, go, or give way to another; the other folders are made before that, or follow after it.
 */
#pragma once

#include "control/state/state.h"

/* A migration builds a whole state in here. After the exchange it holds the former maps. */
#define ASIDE	   "weir_aside"
#define ASIDE_MAPS ASIDE "/maps"

/* Opens the state's own folder, and locks it. Leaves dir_fd at -1 if there is none. */
int folders_lock(struct state *state, enum state_access access);
/* Records that sentence, and gives -EPERM. */
int folders_no_permission(const char *dir);

bool folders_have_state(const struct state *state);
/* Pins from before a state was published, or from after it was withdrawn. */
bool folders_have_remains(const struct state *state);

/* Makes staging/ the maps. */
int folders_publish(const struct state *state);
/* Removes only Weir's pins, since the state's own folder may be shared. */
int folders_remove(const struct state *state);

/* Exchanges the maps with those that are aside. */
int folders_exchange(const struct state *state);
/* Has the other folders follow them. It may be repeated. */
int folders_finish_exchange(const struct state *state);
int folders_remove_aside(const struct state *state);
