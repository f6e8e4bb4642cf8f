/* SPDX-License-Identifier: MIT */
/* Which of a run's members are still there, and whether the run can go on. */
#pragma once

#include "control/job/join_io.h"

/* Notes who has left or outstayed the lease, and ends the run if nobody is left. */
int run_expire(struct run *run, uint64_t now);
/* Ends a running one, and notes any rank that died, so that the parent is told of it. */
int run_end(struct run *run);

/* How long a member may be silent before it seems to be stopped, or cut off. */
uint64_t run_quiet_ns(const struct run *run);
/* How long all of its members have been silent. */
uint64_t run_pause_ns(const struct run *run, uint64_t now);
/* Whether every member is there and has reported no trouble, and some are being heard. */
bool run_is_intact(const struct run *run, uint64_t now);
/* The ranks below 64 that this box knows to have died, outstayed their lease or closed. */
uint64_t run_gone_ranks(const struct run *run);

/* Pings the quiet members. The host of a dead one refuses that, long before its lease ends. */
void leases_ping_silent(const struct join_io *io, const struct run *run, uint64_t now);
/* Marks a member as dead whose ping has come back, quoted by ICMP or returned by a box. */
int leases_take_returned_ping(const struct join_io *io, const struct weir_join *message,
			      size_t length);
/* Whether a box somewhere below has died, and so cut off ranks that may be well. */
bool run_has_lost_box(const struct run *run);
