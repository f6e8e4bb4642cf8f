/* SPDX-License-Identifier: MIT */
/* Whether a middlebox's links can carry its jobs faster than a ring would. */
#pragma once

#include "control/attach/interfaces.h"
#include "doctor/findings.h"

/* worker_rate is in bits a second; 0 takes a worker's link to be as fast as the box's fastest. */
int examine_bandwidth(const struct findings *findings, const struct state *state,
		      const struct interface_status *ports, int count, uint64_t worker_rate);
