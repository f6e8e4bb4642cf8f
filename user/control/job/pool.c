// SPDX-License-Identifier: MIT
#include "control/job/pool.h"

bool pool_is_elastic(const struct weir_job *job)
{
	return !(job_ruled_out(job) & FEATURE_MOVABLE_SLOTS);
}

struct pool_use pool_use(const struct weir_job *jobs, __u32 tenant)
{
	struct pool_use use = { 0 };

	for (const struct weir_job *job = jobs; job < jobs + WEIR_MAX_JOBS; job++) {
		__u32 pages = pool_pages_for(job->held_slots);

		if (tenant != POOL_ANY_TENANT && job->tenant != tenant)
			continue;
		use.held += pages;
		use.firm += pool_is_elastic(job) ? MIN(pages, 1) : pages;
	}
	return use;
}

/* What the pool looks like to one run. */
struct view {
	struct weir_job jobs[WEIR_MAX_JOBS];
	struct pool_use all, tenants; /* of the other runs */
	__u32 quota;
};

static int read_view(const struct run *run, struct view *view)
{
	struct weir_tenant tenant = { .slots = WEIR_MAX_SLOTS };
	int err = jobs_read(run->state, view->jobs);

	if (!err && run->job.tenant)
		err = map_get(run->state->tenants, run->job.tenant - 1, &tenant);
	if (err)
		return err;
	view->jobs[run->index].held_slots = 0;
	view->all = pool_use(view->jobs, POOL_ANY_TENANT);
	view->tenants =
		run->job.tenant ? pool_use(view->jobs, run->job.tenant) : (struct pool_use){ 0 };
	view->quota = pool_pages_for(tenant.slots);
	return 0;
}

static void mark_pages(const struct weir_job *job, bool *used)
{
	for (__u32 i = 0; i < pool_pages_for(job->held_slots); i++)
		used[job->pages[i]] = true;
}

/* Gives the job free pages until it holds that many slots. There must be enough of them. */
static void hold(struct weir_job *job, const struct weir_job *others, __u32 slots)
{
	bool used[WEIR_MAX_PAGES] = { false };
	__u32 count = pool_pages_for(job->held_slots);

	mark_pages(job, used);
	for (int i = 0; i < WEIR_MAX_JOBS; i++)
		mark_pages(&others[i], used);
	for (__u32 page = 0; page < WEIR_MAX_PAGES && count < pool_pages_for(slots); page++)
		if (!used[page])
			job->pages[count++] = page;
	job->held_slots = slots;
}

int pool_reserve(struct run *run)
{
	struct view view;
	int err = read_view(run, &view);

	if (err)
		return err;
	/* Only pages that cannot be taken back count: balance_pool() shrinks the other runs. */
	if (view.tenants.firm >= view.quota)
		return -EDQUOT;
	if (view.all.held == WEIR_MAX_PAGES)
		return view.all.firm == WEIR_MAX_PAGES ? -ENOSPC : -EAGAIN;
	hold(&run->job, view.jobs, MIN(run->job.slots, WEIR_PAGE_SLOTS));
	return 0;
}

static __u32 left_of(__u32 total, __u32 used)
{
	return total - MIN(used, total);
}

static __u32 spare_pages(const struct weir_job *job, const struct view *view)
{
	const __u32 usual = pool_pages_for(JOB_USUAL_SLOTS);
	__u32 free = WEIR_MAX_PAGES - view->all.held;

	if (pool_is_elastic(job))
		return MIN(left_of(free, POOL_RESERVE_PAGES),
			   left_of(view->quota, view->tenants.held));
	/* Such a run never gives pages back, so beyond the usual it takes only half of the rest. */
	return MIN(MIN(free, MAX(free / 2, usual)), left_of(view->quota, view->tenants.firm));
}

/* Flows that have been granted count in full, since they may be about to join. */
static __u32 promised_pages(const struct weir_job *job)
{
	const __u32 held = pool_pages_for(job->held_slots);

	if (job->is_flow || !held)
		return 0;
	if (job->threads > 1)
		return job->threads * pool_pages_for(1 + job->window);
	return pool_is_elastic(job) ? 1 : held;
}

int pool_slots_for_flows(const struct run *run)
{
	__u32 pages = POOL_SUBSET_PAGES, entries = 0;
	struct view view;
	int err = read_view(run, &view);

	if (err)
		return err;
	for (const struct weir_job *job = view.jobs; job < view.jobs + WEIR_MAX_JOBS; job++) {
		pages = left_of(pages, promised_pages(job));
		if (run->job.tenant && job->tenant == run->job.tenant)
			view.quota = left_of(view.quota, promised_pages(job));
		entries += job->state == WEIR_JOB_UNUSED || job->is_flow ? 0 : MAX(job->threads, 1);
	}
	/* A run can do without further flows, so they must not take the last entries. */
	if (entries + WEIR_MAX_THREADS > JOB_MAX_SUBSETS)
		return 0;
	/* Flows that never give pages back leave half for the subsets that may follow. */
	pages = MIN(pages, view.quota) / (pool_is_elastic(&run->job) ? 1 : 2);
	return (int)MIN(pages * WEIR_PAGE_SLOTS, view.jobs[run->job.owner].slots);
}

int pool_take(struct run *run, __u32 wanted)
{
	struct view view;
	int err = read_view(run, &view);
	__u32 pages;

	if (err)
		return err;
	pages = MAX(spare_pages(&run->job, &view), pool_pages_for(run->job.held_slots));
	hold(&run->job, view.jobs, MIN(wanted, pages * WEIR_PAGE_SLOTS));
	return 0;
}
