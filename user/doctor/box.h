/* SPDX-License-Identifier: MIT */
/* A middlebox as a whole: its host, its state, and all that is in that. */
#pragma once

#include "control/state/state.h"
#include "doctor/findings.h"

/*
 * With no names it takes the attached interfaces, or else all that are up. worker_rate is as for
 * examine_bandwidth().
 */
int examine_box(const struct findings *findings, const char *const *names, int count,
		uint64_t worker_rate);
/* The part of that which tells whether the running programs are this binary's. */
void examine_build(const struct findings *findings, const struct state *state);
