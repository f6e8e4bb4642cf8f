// SPDX-License-Identifier: MIT
#include "control/job/jobs.h"

#include "control/datapath/offload.h"
#include "control/job/leases.h"
#include "control/job/pool.h"
#include "control/job/uplink.h"
#include "control/state/inner_maps.h"

/* Every join request asks, and the first entries are taken first, so it reads a few at a time. */
int job_find(const struct state *state, const char *name)
{
	struct weir_job jobs[WEIR_MAX_JOBS / 32];

	for (int first = 0; first < WEIR_MAX_JOBS; first += ARRAY_SIZE(jobs)) {
		int err = map_get_range(state->jobs, first, ARRAY_SIZE(jobs), jobs);

		if (err)
			return err;
		for (int i = 0; i < (int)ARRAY_SIZE(jobs); i++)
			if (jobs[i].state != WEIR_JOB_UNUSED && !jobs[i].subset &&
			    !strcmp(jobs[i].name, name))
				return first + i;
	}
	return fail(ENOENT, "there is no job '%s'; 'weir job list' shows them", name);
}

/* Clears what an unused entry still has in other maps. */
static int clear_remains(const struct state *state, __u32 index)
{
	static const struct weir_job_key no_key;
	__u32 epochs[WEIR_MAX_JOBS], holder;
	int count = map_keys(state->uplinks, epochs, sizeof(*epochs), WEIR_MAX_JOBS);
	struct run run = { .state = state, .index = index };
	int err = run_clear_strays(&run);

	for (int i = 0; i < count && !err; i++)
		if (!map_get(state->uplinks, epochs[i], &holder) && holder == index)
			err = map_unset(state->uplinks, epochs[i]);
	err = err ?: map_set(state->job_keys, index, &no_key);
	return err || state->settings.temporary ? err : inner_remove(state, state->fanouts, index);
}

/* The first write removes the job. If a kill prevents the rest, jobs_sweep() does it. */
int job_destroy(struct run *run)
{
	static const struct weir_job no_job;

	run->job = no_job;
	return run_save_job(run) ?: clear_remains(run->state, run->index);
}

int jobs_sweep(const struct state *state)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	__u32 indexes[WEIR_MAX_JOBS];
	int count = inner_list(state, state->fanouts, indexes, WEIR_MAX_JOBS);
	int err = count < 0 ? count : jobs_read(state, jobs);

	for (int i = 0; i < count && !err; i++) {
		const struct weir_job *job = &jobs[indexes[i] % WEIR_MAX_JOBS];
		struct run run = { .state = state, .index = indexes[i] };

		if (job->state == WEIR_JOB_UNUSED ||
		    (job->subset && jobs[job->owner].state == WEIR_JOB_UNUSED))
			err = job_destroy(&run);
	}
	return err;
}

static __u32 count_entries(const struct weir_job *jobs, __u32 tenant, bool flows)
{
	__u32 count = 0;

	for (int i = 0; i < WEIR_MAX_JOBS; i++)
		count += jobs[i].tenant == tenant && !jobs[i].is_flow != flows;
	return count;
}

__u32 jobs_of_tenant(const struct weir_job *jobs, __u32 tenant)
{
	return count_entries(jobs, tenant, false);
}

bool job_is_disposable(const struct weir_job *jobs, __u32 index)
{
	const struct weir_job *job = &jobs[index];
	bool disposable =
		job->tenant && !job->subset && job->state == WEIR_JOB_IDLE && !job->uplink.nonce;

	for (int i = 0; i < WEIR_MAX_JOBS && disposable; i++)
		disposable = !job_belongs_to(&jobs[i], index);
	return disposable;
}

/* Removes the longest idle job of the newcomer's tenant, or of any tenant. Returns its index. */
static int evict(const struct run *newcomer, const struct weir_job *jobs, bool own)
{
	int oldest = -ENOSPC;
	struct run run;

	for (int i = 0; i < WEIR_MAX_JOBS; i++)
		if (job_is_disposable(jobs, i) &&
		    (!own || jobs[i].tenant == newcomer->job.tenant) &&
		    !(newcomer->job.subset && newcomer->job.owner == (__u32)i) &&
		    (oldest < 0 || jobs[i].used_ns < jobs[oldest].used_ns))
			oldest = i;
	if (oldest < 0)
		return oldest;
	return run_load(&run, newcomer->state, oldest) ?: job_destroy(&run) ?: oldest;
}

/* Returns an index for the run's job. */
static int find_room(const struct run *run, const struct weir_job *jobs)
{
	struct weir_tenant tenant = { .jobs = WEIR_MAX_JOBS + 1 };
	int index =
		run->job.tenant ? map_get(run->state->tenants, run->job.tenant - 1, &tenant) : 0;

	if (index < 0)
		return index;
	/*
	 * A tenant is granted a thread for each usual window in its quota. As many flows again may
	 * be left of runs that have been replaced. Any more are from a worker that ignores its
	 * grant.
	 */
	if (run->job.is_flow && run->job.tenant &&
	    count_entries(jobs, run->job.tenant, true) >= 2 * (tenant.slots / JOB_USUAL_SLOTS))
		return -EDQUOT;
	if (!run->job.is_flow && jobs_of_tenant(jobs, run->job.tenant) >= tenant.jobs) {
		index = evict(run, jobs, true);
		return index == -ENOSPC ? -EDQUOT : index;
	}
	for (index = 0; index < WEIR_MAX_JOBS; index++)
		if (jobs[index].state == WEIR_JOB_UNUSED)
			return index;
	index = evict(run, jobs, false);
	if (index == -ENOSPC)
		return fail(ENOSPC,
			    "there are already %d jobs and subsets, which is the most; delete one",
			    WEIR_MAX_JOBS);
	return index;
}

/* Finds the run's job an index, and makes it. Returns the index. */
static int create(struct run *run, const struct weir_job *jobs, const struct key *key)
{
	const struct state *state = run->state;
	int err = find_room(run, jobs);

	if (err < 0)
		return err;
	run->index = err;
	if (!run->job.subset)
		run->job.owner = run->index;

	/* None of this is in use until the job's own entry is written. Only XDP needs the devmap.
	 */
	err = state->settings.temporary ?
		      0 :
		      inner_put_devmap(state, state->fanouts, run->index, BPF_MAP_TYPE_DEVMAP,
				       "weir_fanout", WEIR_MAX_RANKS);
	err = err ?: map_set(state->job_keys, run->index, key->digest);
	err = err ?: map_zero_cpus(state->job_counts, run->index, sizeof(struct weir_job_counters));
	err = err ?: run_reset(run);
	return err ?: (int)run->index;
}

int job_add(const struct state *state, const struct weir_job *wanted, const struct key *key)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	struct run run = { .state = state, .job = *wanted };
	int err = offload_check_jobs(state) ?: jobs_read(state, jobs);

	if (err)
		return err;
	if (job_find(state, wanted->name) >= 0)
		return fail(EEXIST, "the job '%s' already exists; delete it first to change it",
			    wanted->name);
	return create(&run, jobs, key);
}

int job_expire(const struct join_io *io, struct run *run, uint64_t now)
{
	int err = run_expire(run, now) ?: uplink_report(io, run);

	return err || !run->job.subset || run->job.state != WEIR_JOB_IDLE ? err : job_destroy(run);
}

/* Chooses among one tenant's runs or all, and one job's or all. Returns 1 if it ended one. */
static int end_longest_suspended(const struct join_io *io, const struct weir_job *jobs,
				 __u32 tenant, const __u32 *owner)
{
	int oldest = -1, err;
	struct run run;

	for (int i = 0; i < WEIR_MAX_JOBS; i++)
		if (jobs[i].suspended && (tenant == POOL_ANY_TENANT || jobs[i].tenant == tenant) &&
		    (!owner || job_belongs_to(&jobs[i], *owner)) &&
		    (oldest < 0 || jobs[i].broken_ns < jobs[oldest].broken_ns))
			oldest = i;
	if (oldest < 0)
		return 0;
	logger_say(io->logger, "job %s: a suspended run is ended, to make room for another",
		   jobs[oldest].name);
	err = run_load(&run, io->state, oldest) ?: run_end(&run);
	return err ?: job_expire(io, &run, now_ns()) ?: 1;
}

int jobs_end_deserted(const struct join_io *io, __u32 tenant)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(io->state, jobs), ended = 0;
	struct run run;

	for (__u32 i = 0; i < WEIR_MAX_JOBS && !err; i++) {
		if ((!jobs[i].members && !jobs[i].subset && !jobs[i].uplink.nonce) ||
		    (tenant != POOL_ANY_TENANT && jobs[i].tenant != tenant))
			continue;
		err = run_load(&run, io->state, i);
		if (err || run_live_seats(&run))
			continue;
		err = job_expire(io, &run, now_ns());
		ended++;
	}
	return err ?: ended ?: end_longest_suspended(io, jobs, tenant, NULL);
}

struct launch_text job_launch_text(const struct weir_job *job)
{
	struct launch_text out = { "unnamed" };

	if (job->launch)
		snprintf(out.text, sizeof(out.text), "%08x", (__u32)job->launch);
	return out;
}

/* Adds an entry with those settings and no members, and loads it into run. */
static int add_entry(struct run *run, const struct weir_job *jobs, struct weir_job wanted,
		     const struct key *key)
{
	int index;

	*run = (struct run){ .state = run->state, .job = wanted };
	run->job.members = 0;
	run->job.uplink = (struct weir_uplink){ 0 };
	index = create(run, jobs, key);
	return index < 0 ? index : run_load(run, run->state, index);
}

int job_add_launch(struct run *run, const struct weir_job *jobs, const struct key *key)
{
	struct weir_job wanted = run->job;

	wanted.subset = WEIR_NO_SUBSET;
	return add_entry(run, jobs, wanted, key);
}

/* Subsets get less as the pool fills, and leave its last quarter to jobs. Returns 0 for no room. */
static __u32 slots_for_subset(const struct weir_job *jobs, __u32 owner)
{
	const struct weir_job *job = &jobs[owner];
	__u32 slots = job->window ? 1 + job->window : MIN(job->slots, JOB_USUAL_SLOTS);
	__u32 used = pool_use(jobs, POOL_ANY_TENANT).firm * WEIR_PAGE_SLOTS;

	if (used + WEIR_PAGE_SLOTS > POOL_SUBSET_PAGES * WEIR_PAGE_SLOTS)
		return 0;
	return used + slots <= WEIR_MAX_SLOTS / 2 ? slots : MIN(slots, WEIR_PAGE_SLOTS);
}

int job_open_subset(const struct join_io *io, struct run *run, const struct weir_join *request,
		    const struct key *key)
{
	const struct state *state = run->state;
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(state, jobs);
	__u32 owner = run->index, siblings = 0;
	struct weir_job wanted;

	for (__u32 i = 0; i < WEIR_MAX_JOBS && !err; i++)
		if (job_is_subset_of(&jobs[i], owner) && jobs[i].subset == request->subset)
			return run_load(run, state, i) ?: run_expire(run, now_ns());
	/* Subsets whose members have just left are removed first, to make room for this one. */
	for (__u32 i = 0; i < WEIR_MAX_JOBS && !err; i++) {
		if (!job_is_subset_of(&jobs[i], owner))
			continue;
		err = run_load(run, state, i) ?: job_expire(io, run, now_ns());
		jobs[i] = run->job;
		siblings += job_is_subset_of(&jobs[i], owner) && !jobs[i].is_flow;
	}
	if (!err && siblings >= JOB_MAX_SUBSETS) {
		int ended = request->traits & WEIR_TRAIT_MEASURE ?
				    0 :
				    end_longest_suspended(io, jobs, POOL_ANY_TENANT, &owner);

		err = ended > 0 ? jobs_read(state, jobs) : ended ?: -EMLINK;
	}
	if (err)
		return err;
	wanted = jobs[owner];
	wanted.subset = request->subset;
	if (job_ruled_out(&wanted) & FEATURE_QUORUM)
		wanted.quorum = 0;
	wanted.is_flow = !!(request->traits & WEIR_TRAIT_FLOW);
	wanted.slots = slots_for_subset(jobs, owner);
	return wanted.slots ? add_entry(run, jobs, wanted, key) : -ENOSPC;
}

int job_delete(const struct state *state, const char *name)
{
	int index = job_find(state, name);
	struct run run = { .state = state, .index = index };

	return index < 0 ? index : job_destroy(&run) ?: jobs_sweep(state);
}
