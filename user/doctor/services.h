/* SPDX-License-Identifier: MIT */
/* Whether each service can answer. It probes the queues itself, so it needs no controller. */
#pragma once

#include "control/state/state.h"
#include "doctor/findings.h"

/* It gives up the state's lock, since it waits for the servers. */
int examine_services(const struct findings *findings, const struct state *state);
/* The part of that which tells whether a service lacks the controller that it needs. */
int examine_controller_need(const struct findings *findings, const struct state *state);
