/* SPDX-License-Identifier: MIT */
/* Adding and deleting jobs, each with its share of the slots. */
#ifndef WEIR_CONTROL_JOBS_H
#define WEIR_CONTROL_JOBS_H

#include "common/auth.h"
#include "control/state.h"

#define JOB_DEFAULT_SLOTS    128
#define JOB_MIN_SLOTS	     2 /* one opens calls */
#define JOB_DEFAULT_LEASE_MS 60000
#define JOB_MIN_LEASE_MS     1000

/* Reads all WEIR_MAX_JOBS entries, used or not. */
int jobs_read(const struct state *state, struct weir_job *jobs);
bool jobs_exist(const struct state *state);
/* Returns the job's index. */
int job_find(const struct state *state, const char *name);

/* Takes the name, max_ranks, slots and lease_ms from wanted. Returns the job's index. */
int job_add(const struct state *state, const struct weir_job *wanted, const struct key *key);
int job_delete(const struct state *state, const char *name);

#endif
