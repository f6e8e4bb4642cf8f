/* SPDX-License-Identifier: MIT */
/* Which of a run's members are still there, and whether the run can go on. */
#pragma once

#include "control/job/run.h"

/* Applies leaves and leases, and ends the run if nobody is left who could go on with it. */
int run_expire(struct run *run, uint64_t now);
/* Ends a running one, so that a parent hears of any rank that died. */
int run_end(struct run *run);

/* How long a member may be silent before it seems to be stopped, or cut off. */
uint64_t run_quiet_ns(const struct run *run);
/* How long all of its members have been silent. */
uint64_t run_pause_ns(const struct run *run, uint64_t now);
/* Whether every member is there and has reported no trouble, and some are being heard. */
bool run_is_intact(const struct run *run, uint64_t now);
/* The ranks below 64 that this box knows to have died, outstayed their lease or closed. */
uint64_t run_gone_ranks(const struct run *run);
