/* SPDX-License-Identifier: MIT */
/* Adding and deleting jobs and their subsets. */
#pragma once

#include "common/auth.h"
#include "control/job/join_io.h"
#include "control/job/run.h"
#include "join.h"

/* Returns the job's index. */
int job_find(const struct state *state, const char *name);

/*
 * Takes from wanted its tenant and the fields that come before the owner. Returns the job's index.
 * Fails with -ENOSPC if the box has no room, or -EDQUOT if the tenant has none.
 */
int job_add(const struct state *state, const struct weir_job *wanted, const struct key *key);
int job_delete(const struct state *state, const char *name);
/* Removes one entry, but not those that belong to it. */
int job_destroy(struct run *run);
/* Removes the subsets of jobs that are gone, and all else that such jobs have left. */
int jobs_sweep(const struct state *state);

/* Counts their subsets too. */
__u32 jobs_of_tenant(const struct weir_job *jobs, __u32 tenant);
/* Whether it is a tenant's, and not in use. */
bool job_is_disposable(const struct weir_job *jobs, __u32 index);

struct launch_text {
	char text[sizeof("unnamed") + 1];
};

/* Enough of the name of its launch to tell it from the others. */
struct launch_text job_launch_text(const struct weir_job *job);

/* Replaces a job's run with a new one, for another launch. jobs is every entry. */
int job_add_launch(struct run *run, const struct weir_job *jobs, const struct key *key);
/*
 * Replaces a job's run with that subset's, which it makes if need be. Fails as job_add(), or with
 * -EMLINK if the job has all that it may.
 */
int job_open_subset(const struct join_io *io, struct run *run, __u64 subset, const struct key *key);
/* As run_expire(). It then tells any parent, and removes a subset that nobody is left in. */
int job_expire(const struct join_io *io, struct run *run, uint64_t now);
/*
 * Makes room by doing that to the runs that nobody is left in, of one tenant or of any. If there is
 * none, it ends the one that has been suspended for longest. Returns how many it has ended.
 */
int jobs_end_deserted(const struct join_io *io, __u32 tenant);
