/* SPDX-License-Identifier: MIT */
/* Whether a middlebox has a way to its servers, its workers and its parents. */
#pragma once

#include "control/state/state.h"
#include "doctor/findings.h"

int examine_neighbours(const struct findings *findings, const struct state *state);
