// SPDX-License-Identifier: MIT
#include "control/jobs.h"

#include "control/map.h"
#include "control/offload.h"
#include "control/run.h"

int jobs_read(const struct state *state, struct weir_job *jobs)
{
	return map_get_range(state->jobs, 0, WEIR_MAX_JOBS, jobs);
}

bool jobs_exist(const struct state *state)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	bool any = jobs_read(state, jobs);

	for (int i = 0; i < WEIR_MAX_JOBS && !any; i++)
		any = jobs[i].state != WEIR_JOB_UNUSED;
	return any;
}

int job_find(const struct state *state, const char *name)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(state, jobs);

	if (err)
		return err;
	for (int i = 0; i < WEIR_MAX_JOBS; i++)
		if (jobs[i].state != WEIR_JOB_UNUSED && !strcmp(jobs[i].name, name))
			return i;
	return fail(ENOENT, "there is no job '%s'; 'weir job list' shows them", name);
}

/* Returns the first of count free slots in a row. */
static int find_slots(const struct weir_job *jobs, __u32 count)
{
	bool used[WEIR_MAX_SLOTS] = { false };
	__u32 run = 0, longest = 0;

	for (int i = 0; i < WEIR_MAX_JOBS; i++)
		if (jobs[i].state != WEIR_JOB_UNUSED)
			memset(used + jobs[i].first_slot, true, jobs[i].slots);
	for (int slot = 0; slot < WEIR_MAX_SLOTS; slot++) {
		run = used[slot] ? 0 : run + 1;
		if (run == count)
			return slot + 1 - (int)count;
		longest = MAX(longest, run);
	}
	return fail(
		ENOSPC,
		"the job needs %u slots, and the pool of %d has room for %u; lower --slots or delete a job",
		count, WEIR_MAX_SLOTS, longest);
}

int job_add(const struct state *state, const struct weir_job *wanted, const struct key *key)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	struct run run = { .state = state, .job = *wanted };
	int err = offload_check_jobs(state) ?: jobs_read(state, jobs), first;

	if (err)
		return err;
	if (job_find(state, wanted->name) >= 0)
		return fail(EEXIST, "the job '%s' already exists; delete it first to change it",
			    wanted->name);
	while (run.index < WEIR_MAX_JOBS && jobs[run.index].state != WEIR_JOB_UNUSED)
		run.index++;
	if (run.index == WEIR_MAX_JOBS)
		return fail(ENOSPC, "there are already %d jobs, which is the most; delete one",
			    WEIR_MAX_JOBS);
	first = find_slots(jobs, wanted->slots);
	if (first < 0)
		return first;
	run.job.first_slot = first;

	/* None of this is in use until the job's own entry is written. */
	err = map_add_devmap(state->fanouts, run.index, BPF_MAP_TYPE_DEVMAP, "weir_fanout",
			     WEIR_MAX_RANKS);
	err = err ?: map_set(state->job_keys, run.index, key->digest);
	err = err ?: map_zero_cpus(state->job_counts, run.index, sizeof(struct weir_job_counters));
	err = err ?: run_reset(&run);
	return err ?: (int)run.index;
}

int job_delete(const struct state *state, const char *name)
{
	static const struct weir_job_key no_key;
	static const struct weir_job no_job;
	int index = job_find(state, name), err;
	struct run run;

	if (index < 0)
		return index;
	err = run_load(&run, state, index);
	err = err ?: run_reset(&run);
	err = err ?: map_set(state->jobs, index, &no_job);
	err = err ?: map_set(state->job_keys, index, &no_key);
	return err ?: map_unset(state->fanouts, index);
}
