// SPDX-License-Identifier: MIT
#include "control/config/apply_jobs.h"

#include "control/job/jobs.h"
#include "control/job/tenants.h"

/* The operator's settings are the start of struct weir_job, and take this many bytes. */
#define JOB_SETTINGS offsetof(struct weir_job, owner)

static bool same_key(const struct config_key *a, const struct config_key *b)
{
	return !memcmp(&a->key, &b->key, sizeof(a->key));
}

static void take_limits(struct weir_job *job, const struct weir_job *wanted)
{
	job->max_ranks = wanted->max_ranks;
	job->slots = wanted->slots;
}

bool job_can_become(const struct config_job *job, const struct config_job *wanted)
{
	struct weir_job changed = job->job;

	take_limits(&changed, &wanted->job);
	changed.state = wanted->job.state;
	return same_key(&job->key, &wanted->key) && !memcmp(&changed, &wanted->job, JOB_SETTINGS);
}

bool tenant_can_become(const struct config_tenant *tenant, const struct config_tenant *wanted)
{
	struct weir_tenant changed = tenant->tenant;

	changed.max_ranks = wanted->tenant.max_ranks;
	changed.jobs = wanted->tenant.jobs;
	changed.slots = wanted->tenant.slots;
	changed.expire_ms = wanted->tenant.expire_ms;
	return same_key(&tenant->key, &wanted->key) &&
	       !memcmp(&changed, &wanted->tenant, sizeof(changed));
}

static int limit_job(const struct state *state, __u32 index, const struct weir_job *wanted)
{
	struct weir_job job, before;
	int err = map_get(state->jobs, index, &before);

	if (err)
		return err;
	job = before;
	take_limits(&job, wanted);
	return memcmp(&job, &before, JOB_SETTINGS) != 0 ? map_set(state->jobs, index, &job) : 0;
}

static int put_job(const struct state *state, const struct config_job *old,
		   const struct config_job *entry)
{
	struct weir_job settings = { 0 };
	int err;

	if (old && job_can_become(old, entry))
		return limit_job(state, old->job.owner, &entry->job);
	memcpy(&settings, &entry->job, JOB_SETTINGS);
	err = old ? job_delete(state, old->job.name) : 0;
	err = err ?: job_add(state, &settings, &entry->key.key);
	return MIN(err, 0);
}

/* The jobs go first: after a kill between the two, the next apply still sees the tenant differ. */
static int limit_tenant(const struct state *state, const struct config_tenant *old,
			const struct weir_tenant *wanted)
{
	const struct weir_job settings = tenant_job_settings(wanted);
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(state, jobs);

	for (__u32 i = 0; i < WEIR_MAX_JOBS && !err; i++)
		if (jobs[i].tenant == old->index + 1 && !jobs[i].subset)
			err = limit_job(state, i, &settings);
	if (err || !memcmp(&old->tenant, wanted, sizeof(*wanted)))
		return err;
	return map_set(state->tenants, old->index, wanted);
}

static int put_tenant(const struct state *state, const struct config_tenant *old,
		      const struct config_tenant *entry)
{
	int err;

	if (old && tenant_can_become(old, entry))
		return limit_tenant(state, old, &entry->tenant);
	err = old ? tenant_delete(state, old->tenant.name) : 0;
	err = err ?: tenant_add(state, &entry->tenant, &entry->key.key);
	return MIN(err, 0);
}

int apply_jobs(const struct state *state, const struct config *from, const struct config *to,
	       bool in_use)
{
	int err = 0;

	config_each(old, from, tenant)
		if (old->in_use == in_use && !config_tenant(to, old->tenant.name))
			err = err ?: tenant_delete(state, old->tenant.name);
	config_each(old, from, job)
		if (old->in_use == in_use && !config_job(to, old->job.name))
			err = err ?: job_delete(state, old->job.name);
	config_each(entry, to, tenant) {
		const struct config_tenant *old = config_tenant(from, entry->tenant.name);

		if ((old && old->in_use) == in_use)
			err = err ?: config_at_line(entry->line, put_tenant(state, old, entry));
	}
	config_each(entry, to, job) {
		const struct config_job *old = config_job(from, entry->job.name);

		if ((old && old->in_use) == in_use)
			err = err ?: config_at_line(entry->line, put_job(state, old, entry));
	}
	return err;
}
