/* SPDX-License-Identifier: MIT */
/*
 * A job in one process: the library's engine and windows, the real XDP and TC programs, and a lossy
 * network between them, all on a simulated clock. It checks every rank's result of every call.
 */
#pragma once

#include "support/simulation_state.h"

/* Fails the test, with the seed, if any rank gets a wrong result or is stuck. */
void simulation_run(struct simulation *sim);
