/* SPDX-License-Identifier: MIT */
/*
 * The controller's thread that probes queues, keeps the dead ones out, and logs each change of
 * health. It takes no lock, so neither a command nor the controller's other work holds it up.
 */
#pragma once

#include "control/state/state.h"
#include "control/sys/logger.h"

struct prober;

int prober_start(struct prober **started, const struct state *state, const struct logger *logger);
/* Call this whether or not the start succeeded. It takes NULL too. */
void prober_stop(struct prober *prober);
