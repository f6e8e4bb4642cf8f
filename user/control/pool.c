// SPDX-License-Identifier: MIT
#include "control/pool.h"

#include <stdbool.h>
#include <string.h>

#include "common/error.h"
#include "common/util.h"
#include "control/jobs.h"

struct gap {
	__u32 first, length;
};

__u32 pool_used(const struct weir_job *jobs)
{
	__u32 used = 0;

	for (int i = 0; i < WEIR_MAX_JOBS; i++)
		used += jobs[i].held_slots;
	return used;
}

/* The first gap of that length, or else the longest. */
static struct gap find_gap(const struct weir_job *jobs, __u32 length)
{
	bool used[WEIR_MAX_SLOTS] = { false };
	struct gap longest = { 0 };
	__u32 run = 0;

	for (int i = 0; i < WEIR_MAX_JOBS; i++)
		memset(used + jobs[i].first_slot, true, jobs[i].held_slots);
	for (__u32 slot = 0; slot < WEIR_MAX_SLOTS && longest.length < length; slot++) {
		run = used[slot] ? 0 : run + 1;
		if (run > longest.length)
			longest = (struct gap){ slot + 1 - run, run };
	}
	return longest;
}

int pool_take(struct run *run, __u32 wanted)
{
	struct weir_job jobs[WEIR_MAX_JOBS];
	int err = jobs_read(run->state, jobs);
	struct gap gap;
	__u32 share;

	if (err)
		return err;
	jobs[run->index].held_slots = 0;
	/* Beyond the usual, a job leaves as much as it takes. */
	share = MAX((WEIR_MAX_SLOTS - pool_used(jobs)) / 2, JOB_USUAL_SLOTS);
	gap = find_gap(jobs, MIN(wanted, MIN(run->job.slots, share)));
	if (gap.length < JOB_MIN_SLOTS)
		return fail(ENOSPC, "all %d slots are in use", WEIR_MAX_SLOTS);
	run->job.first_slot = gap.first;
	run->job.held_slots = gap.length;
	return 0;
}
