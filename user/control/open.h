/* SPDX-License-Identifier: MIT */
/* Opening and locking the state. */
#pragma once

#include "control/state/folders.h"

/*
 * Opens and locks the state, and repairs what a killed writer left. Close it whether or not this
 * succeeds. Fails with -ESTALE, and keeps the lock, if the state needs migrate().
 */
int state_open(struct state *state, enum state_access access);
/* The same in another folder than state_dir(). */
int state_open_in(struct state *state, const char *dir, enum state_access access);

/*
 * Takes up any newer programs. Fails as state_check_current() does, so with -ENOENT only after a
 * detach, and with -EBUSY as lock_take() does.
 */
int state_lock(struct state *state);

bool state_needs_repair(const struct state *state);
