/* SPDX-License-Identifier: MIT */
/*
 * Jobs, from their making to the end of each run. The XDP program does the summing. This folder
 * decides who takes part, and writes that into weir_jobs, weir_members and weir_slots.
 *
 * A command adds a job, or a tenant's first worker does. A worker's join then goes this way:
 *
 *   admit        checks the cookie (cookies) and the signature, and finds the job (jobs, tenants)
 *   launches     picks the entry in which the sender's launch gathers, and later which launch runs
 *   attempt      seats the sender in the run, or refuses it; join_answer writes the answers
 *   uplink       in a tree, joins the parent for all members; uplink_answers hears the result
 *   run          agrees on the packet size and window once all have joined, and starts the run
 *   pool, slots  take pages of slots for it, and open them to packets
 *
 * Four times a second the controller calls leases, which finds dead members and ends runs, and
 * balance, which moves slots between runs. Only the cookies are kept outside the maps.
 */
#pragma once

#include "control/job/join_io.h"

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

/* How many entries the tenant has, counting subsets and launches but not flows. */
__u32 jobs_of_tenant(const struct weir_job *jobs, __u32 tenant);
/* Whether it is a tenant's job that is not in use, which its workers can make again. */
bool job_is_disposable(const struct weir_job *jobs, __u32 index);

struct launch_text {
	char text[sizeof("unnamed") + 1];
};

/* Eight digits of the hash that names its launch, which tell it from the others. */
struct launch_text job_launch_text(const struct weir_job *job);

/* Adds an entry for another launch of the job, and loads it into run. jobs is every entry. */
int job_add_launch(struct run *run, const struct weir_job *jobs, const struct key *key);
/*
 * Loads the request's subset of the job into run, and makes it if need be. Fails as job_add() does,
 * or with -EMLINK if the job has all the subsets that it may.
 */
int job_open_subset(const struct join_io *io, struct run *run, const struct weir_join *request,
		    const struct key *key);
/* As run_expire(). It then tells any parent, and removes a subset that nobody is left in. */
int job_expire(const struct join_io *io, struct run *run, uint64_t now);
/*
 * Makes room by doing that to the runs that nobody is left in, of one tenant or of any. If there is
 * none, it ends the one that has been suspended for longest. Returns how many it has ended.
 */
int jobs_end_deserted(const struct join_io *io, __u32 tenant);
