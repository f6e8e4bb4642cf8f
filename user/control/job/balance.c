// SPDX-License-Identifier: MIT
#include "control/job/balance.h"

#include "control/job/jobs.h"
#include "control/job/pool.h"
#include "control/job/slots.h"
#include "control/job/tenants.h"
#include "plan/allreduce/shares.h"

/* A run that makes no round for this long is idle. Most training steps compute for less. */
#define IDLE_AFTER_NS (2 * NS_PER_S)

struct balance {
	struct weir_job jobs[WEIR_MAX_JOBS];
	struct claim claims[WEIR_MAX_JOBS]; /* with a most of 0 for a job that is left as it is */
};

static int make_claim(struct balance *balance, const struct state *state, __u32 index, uint64_t now)
{
	struct run run;
	__u32 calls, rounds;
	int err = run_load(&run, state, index) ?: slots_read_calls(&run, &calls);
	bool busy;

	err = err ?: slots_read_rounds(&run, &rounds);
	if (!err && calls + rounds != run.job.seen_seq) {
		run.job.seen_seq = calls + rounds;
		run.job.used_ns = now;
		err = run_save_job(&run);
	}
	busy = now < run.job.used_ns + IDLE_AFTER_NS;
	/* One that has stalled in a call can give nothing back, and has no use for more. */
	if (!err && (busy || slots_are_settled(&run, calls)))
		balance->claims[index] =
			(struct claim){ .most = pool_pages_for(1 + run.job.window), .busy = busy };
	return err;
}

/* Lowers the claims of one tenant's runs, or of all, until they fit so many pages. */
static void fit(struct balance *balance, __u32 tenant, __u32 pages)
{
	struct claim *claims[WEIR_MAX_JOBS];
	size_t count = 0;

	for (int i = 0; i < WEIR_MAX_JOBS; i++) {
		const struct weir_job *job = &balance->jobs[i];

		if (tenant != POOL_ANY_TENANT && job->tenant != tenant)
			continue;
		if (balance->claims[i].most)
			claims[count++] = &balance->claims[i];
		else
			pages -= MIN(pages, pool_pages_for(job->held_slots));
	}
	shares_deal(claims, count, pages);
	for (size_t i = 0; i < count; i++)
		claims[i]->most = claims[i]->share;
}

static int resize(const struct balance *balance, const struct state *state, bool growing)
{
	int err = 0;

	for (__u32 i = 0; i < WEIR_MAX_JOBS && !err; i++) {
		const struct weir_job *job = &balance->jobs[i];
		__u32 pages = balance->claims[i].most, held = pool_pages_for(job->held_slots);
		struct run run;

		if (pages && (pages > held) == growing && (pages != held || job->granted_pages))
			err = run_load(&run, state, i) ?: slots_resize(&run, pages);
	}
	return err;
}

int balance_pool(const struct state *state, uint64_t now)
{
	struct weir_tenant tenants[WEIR_MAX_TENANTS];
	struct balance balance = { 0 };
	int err = jobs_read(state, balance.jobs) ?: tenants_read(state, tenants);

	for (__u32 i = 0; i < WEIR_MAX_JOBS && !err; i++)
		if (balance.jobs[i].state == WEIR_JOB_RUNNING && pool_is_elastic(&balance.jobs[i]))
			err = make_claim(&balance, state, i, now);
	if (err)
		return err;
	for (__u32 i = 0; i < WEIR_MAX_TENANTS; i++)
		if (tenants[i].name[0])
			fit(&balance, i + 1, pool_pages_for(tenants[i].slots));
	fit(&balance, POOL_ANY_TENANT, WEIR_MAX_PAGES - POOL_RESERVE_PAGES);
	/* Shrinking comes first, to free the pages that the others grow into. */
	return resize(&balance, state, false) ?: resize(&balance, state, true);
}

int balance_full_pool(const struct state *state, uint64_t now)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(state, jobs);

	if (err || pool_use(jobs, POOL_ANY_TENANT).held < WEIR_MAX_PAGES)
		return err;
	return balance_pool(state, now);
}
