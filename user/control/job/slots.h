/* SPDX-License-Identifier: MIT */
/*
 * Opening a run's slots, and changing how many it has while it runs. A call's opening tells all
 * ranks how many it may use. So more are granted only once they are open, and fewer are held only
 * once every call that was granted more has ended on every rank.
 */
#pragma once

#include "control/state/records.h"

/* Opens the held slots from that one on. Saving the run then grants them. */
int slots_open(struct run *run, __u32 first);
/* How many calls have opened. */
int slots_read_calls(const struct run *run, __u32 *calls);
/* How many rounds its first data slot has made, which rises throughout a long call. */
int slots_read_rounds(const struct run *run, __u32 *rounds);
/* The seats that the most open rounds lack; none if no round is open. */
int slots_read_awaited(const struct run *run, uint64_t *seats);
/* Whether every member that is still there has ended that many calls. */
bool slots_are_settled(const struct run *run, __u32 calls);
/* Takes a running job as far towards so many pages as is possible now. Repeat it to get there. */
int slots_resize(struct run *run, __u32 pages);
