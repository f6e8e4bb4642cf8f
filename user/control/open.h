/* SPDX-License-Identifier: MIT */
/*
 * The control code is the only code that writes the BPF maps. Each layer uses only those below it:
 *
 *   daemon, config, migrate  run the controller, apply a file, and convert an older state
 *   slow_path, replicas      serve the requests that XDP leaves to the controller
 *   open, drain              act on the whole box
 *   attach, job, service     change the records of interfaces, jobs and services
 *   datapath                 makes programs, filters and ways out agree with those records
 *   state, sys               reach the pinned maps, and Linux
 *
 * A command calls state_open(), which takes the lock. It makes its change through attach/, job/ or
 * service/, closes the state and exits. The controller opens the state once. It gives up the lock
 * while it waits, and calls state_lock() to handle each batch of joins and each periodic check.
 *
 * A writer may be killed at any point, so each change takes effect in one system call: the write of
 * a job's, tenant's or service's entry, or of a batch of queues or interfaces. What was written
 * before that can be swept away, and what follows can be worked out again from those entries. So
 * there is no journal. A writer only notes its id, and the next to find one there repairs the
 * state.
 */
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
 * Locks the state again after state_unlock(), and takes up any newer programs. Fails with -ENOENT
 * only after a detach, and with -EBUSY as lock_take() does.
 */
int state_lock(struct state *state);

bool state_needs_repair(const struct state *state);
/* Finishes or undoes all that is marked as unsettled. That may remove the state. */
int state_repair(struct state *state);
