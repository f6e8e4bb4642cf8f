/* SPDX-License-Identifier: MIT */
/* The slot pool. A job holds slots only during a run. */
#ifndef WEIR_CONTROL_POOL_H
#define WEIR_CONTROL_POOL_H

#include "control/run.h"

/* jobs is every job's entry. */
__u32 pool_used(const struct weir_job *jobs);
/*
 * Gives the run as many of the wanted slots as its job may hold and the pool can spare, in place of
 * any that it held. Does not save it. Fails with -ENOSPC if the pool is full.
 */
int pool_take(struct run *run, __u32 wanted);

#endif
