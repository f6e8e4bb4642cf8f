/* SPDX-License-Identifier: MIT */
/*
 * The folders of a state's pins, and their locks. Renaming maps/ is the one step that makes a state
 * exist, go, or give way to another; the other folders are made before that, or follow after it.
 */
#pragma once

#include "control/state/state.h"

/* Fails unless state could be pinned in that folder. */
int state_check_bpffs(const char *dir);

/* Opens the state's own folder, and locks it. Leaves dir_fd at -1 if there is none. */
int folders_lock(struct state *state, enum state_access access);

bool folders_have_state(const struct state *state);
/* Whether a killed command left pins, from before it published a state or after it withdrew one. */
bool folders_have_remains(const struct state *state);

/* Makes what was pinned under progs/ and staging/ the state, in one step, and opens it. */
int state_publish(struct state *state);
/* Unpins everything, also what an interrupted command left. */
int state_remove(struct state *state);

/* Exchanges the maps with those that are aside. */
int folders_exchange(const struct state *state);
/* Moves inner/ and progs/ into place after the maps. It is safe to repeat after a kill. */
int folders_finish_exchange(const struct state *state);
int folders_remove_aside(const struct state *state);

/* Marks the controller as running for as long as the returned descriptor is open. */
int state_claim_controller(const struct state *state);
bool state_has_controller(const struct state *state);
/* The same for 'weir trace'. Returns -EWOULDBLOCK, with no sentence, if one is running. */
int state_claim_tracer(const struct state *state);
