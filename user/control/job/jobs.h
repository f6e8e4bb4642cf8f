/* SPDX-License-Identifier: MIT */
/* Adding and deleting jobs and their subsets. */
#pragma once

#include "common/auth.h"
#include "control/job/join_sender.h"
#include "control/job/run.h"
#include "join.h"

#define JOB_DEFAULT_SLOTS    1024
#define JOB_USUAL_SLOTS	     (1 + WEIR_USUAL_WINDOW)
#define JOB_MAX_SUBSETS	     128
#define JOB_MAX_LAUNCHES     8 /* that gather at a time */
#define JOB_MIN_SLOTS	     2 /* one opens calls */
#define JOB_DEFAULT_LEASE_MS 60000

/* Reads all WEIR_MAX_JOBS entries, used or not. */
int jobs_read(const struct state *state, struct weir_job *jobs);
/* A tenant counts, since its workers may make a job at any time. */
bool jobs_exist(const struct state *state);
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

/*
 * A subset of a job's ranks has an entry of its own, with the job's name and key, for one run. So
 * has a launch while it gathers, if the job's entry is in use.
 */
bool job_belongs_to(const struct weir_job *job, __u32 owner);

static inline bool job_is_launch(const struct weir_job *job)
{
	return job->subset == WEIR_NO_SUBSET;
}

static inline bool job_is_subset(const struct weir_job *job)
{
	return job->subset && !job_is_launch(job);
}

static inline bool job_is_launch_of(const struct weir_job *job, __u32 owner)
{
	return job_belongs_to(job, owner) && job_is_launch(job);
}

static inline bool job_is_subset_of(const struct weir_job *job, __u32 owner)
{
	return job_belongs_to(job, owner) && job_is_subset(job);
}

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
int job_open_subset(const struct join_sender *porter, struct run *run, __u64 subset,
		    const struct key *key);
/* As run_expire(). It then tells any parent, and removes a subset that nobody is left in. */
int job_expire(const struct join_sender *porter, struct run *run, uint64_t now);
/*
 * Makes room by doing that to the runs that nobody is left in, of one tenant or of any. If there is
 * none, it ends the one that has been suspended for longest. Returns how many it has ended.
 */
int jobs_end_deserted(const struct join_sender *porter, __u32 tenant);
