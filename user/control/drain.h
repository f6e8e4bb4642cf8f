/* SPDX-License-Identifier: MIT */
/* Taking a box out of use: whether it should be sent traffic, and whether it still has any. */
#pragma once

#include "control/state/state.h"

int drain_set(struct state *state, bool draining);

/*
 * Fails, saying why, unless the box should be sent traffic: for that service, if one is named. It
 * needs no lock, and may run on any thread.
 */
int drain_check_ready(const struct state *state, const char *name);

/*
 * Gives up the lock, and waits until no job runs, no reply is due, and no request has come for
 * quiet_ns. After patience_ns it fails, naming what is left.
 */
int drain_wait(const struct state *state, uint64_t quiet_ns, uint64_t patience_ns);
