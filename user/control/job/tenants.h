/* SPDX-License-Identifier: MIT */
/* Tenants, and the jobs that their workers make by joining them. */
#pragma once

#include "common/auth.h"
#include "control/job/run.h"

#define TENANT_DEFAULT_JOBS	 64
#define TENANT_DEFAULT_SLOTS	 1024
#define TENANT_DEFAULT_EXPIRE_MS 300000

/* Returns the index of the tenant that a job's name starts with. */
int tenant_find_for_job(const struct state *state, const char *job_name);

/* Returns the tenant's index. */
int tenant_add(const struct state *state, const struct weir_tenant *wanted, const struct key *key);
/* Deletes its jobs too. */
int tenant_delete(const struct state *state, const char *name);
/* Removes the jobs and keys of tenants that are gone. */
int tenants_sweep(const struct state *state);

/* The settings that each of its jobs has. */
struct weir_job tenant_job_settings(const struct weir_tenant *tenant);
/* Checks the part of a job's name after the tenant, which tenant_find_for_job() has found. */
int tenant_check_job_name(const char *job_name);
/* Makes the job and loads it. Fails with -EINVAL for a bad name, or as job_add(). */
int tenant_make_job(struct run *run, const struct state *state, __u32 index, const char *job_name,
		    const struct key *key);
/* Removes the jobs that have been idle for longer than their tenant allows. */
int tenants_expire_jobs(const struct state *state, uint64_t now);
