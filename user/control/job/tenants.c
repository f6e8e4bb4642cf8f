// SPDX-License-Identifier: MIT
#include "control/job/tenants.h"

#include "control/datapath/offload.h"
#include "control/job/jobs.h"

/* The empty name finds an unused entry. */
static int find(const struct state *state, const char *name)
{
	struct weir_tenant tenants[WEIR_MAX_TENANTS];
	int err = tenants_read(state, tenants);

	for (int i = 0; i < WEIR_MAX_TENANTS && !err; i++)
		if (!strcmp(tenants[i].name, name))
			return i;
	return err ?: -ENOENT;
}

static int tenant_find(const struct state *state, const char *name)
{
	int index = *name ? find(state, name) : -ENOENT;

	if (index == -ENOENT)
		return fail(ENOENT, "there is no tenant '%s'; 'weir tenant list' shows them", name);
	return index;
}

/* A temporary box has one tenant, which may use any name. */
int tenant_find_for_job(const struct state *state, const char *job_name)
{
	const char *mark = strchr(job_name, WEIR_TENANT_MARK);
	char name[WEIR_NAME_LEN];

	if (state->settings.temporary)
		return tenant_find(state, WEIR_RUN_JOB);
	snprintf(name, sizeof(name), "%.*s", mark ? (int)(mark - job_name) : 0, job_name);
	return tenant_find(state, name);
}

int tenant_add(const struct state *state, const struct weir_tenant *wanted, const struct key *key)
{
	int index = offload_check_jobs(state) ?: find(state, ""), err;

	if (find(state, wanted->name) >= 0)
		return fail(EEXIST, "the tenant '%s' already exists; delete it first to change it",
			    wanted->name);
	if (index == -ENOENT)
		return fail(ENOSPC, "there are already %d tenants, which is the most; delete one",
			    WEIR_MAX_TENANTS);
	if (index < 0)
		return index;
	/* The tenant exists with the second write, so it is never without its key. */
	err = map_set(state->tenant_key, index, key->digest);
	return err ?: map_set(state->tenants, index, wanted) ?: index;
}

int tenants_sweep(const struct state *state)
{
	static const struct weir_job_key no_key;
	struct weir_tenant tenants[WEIR_MAX_TENANTS];
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = tenants_read(state, tenants) ?: jobs_read(state, jobs);
	struct weir_job_key key;

	for (int i = 0; i < WEIR_MAX_JOBS && !err; i++)
		if (jobs[i].tenant && !jobs[i].subset && !tenants[jobs[i].tenant - 1].name[0])
			err = job_delete(state, jobs[i].name);
	for (__u32 i = 0; i < WEIR_MAX_TENANTS && !err; i++)
		if (!tenants[i].name[0] && !map_get(state->tenant_key, i, &key) &&
		    memcmp(&key, &no_key, sizeof(key)) != 0)
			err = map_set(state->tenant_key, i, &no_key);
	return err;
}

int tenant_delete(const struct state *state, const char *name)
{
	static const struct weir_tenant no_tenant;
	int index = tenant_find(state, name);
	/* The tenant is gone with this write. */
	int err = index < 0 ? index : map_set(state->tenants, index, &no_tenant);

	return err ?: tenants_sweep(state);
}

struct weir_job tenant_job_settings(const struct weir_tenant *tenant)
{
	return (struct weir_job){ .max_ranks = tenant->max_ranks,
				  .slots = MIN(tenant->slots, JOB_DEFAULT_SLOTS),
				  .lease_ms = tenant->lease_ms,
				  .quorum = tenant->quorum,
				  .deadline_us = tenant->deadline_us,
				  .parent = tenant->parent };
}

int tenant_check_job_name(const char *job_name)
{
	const char *mark = strchr(job_name, WEIR_TENANT_MARK);
	char own[WEIR_NAME_LEN];

	return name_copy(own, sizeof(own), mark ? mark + 1 : job_name, "job");
}

int tenant_make_job(struct run *run, const struct state *state, __u32 index, const char *job_name,
		    const struct key *key)
{
	struct weir_tenant tenant;
	struct weir_job job;
	int err = tenant_check_job_name(job_name) ?: map_get(state->tenants, index, &tenant);

	if (err)
		return err;
	job = tenant_job_settings(&tenant);
	job.tenant = index + 1;
	snprintf(job.name, sizeof(job.name), "%s", job_name);
	err = job_add(state, &job, key);
	return err < 0 ? err : run_load(run, state, err);
}

int tenants_expire_jobs(const struct state *state, uint64_t now)
{
	struct weir_tenant tenants[WEIR_MAX_TENANTS];
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = tenants_read(state, tenants) ?: jobs_read(state, jobs);

	for (__u32 i = 0; i < WEIR_MAX_JOBS && !err; i++)
		if (job_is_disposable(jobs, i) &&
		    now >= jobs[i].used_ns + tenants[jobs[i].tenant - 1].expire_ms * NS_PER_MS)
			err = job_delete(state, jobs[i].name);
	return err;
}
