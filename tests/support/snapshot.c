// SPDX-License-Identifier: MIT
#include "support/snapshot.h"

#include "control/state/map.h"

#define SIZE 3

static void take(struct snapshot *snapshot, const struct state *state, __u32 index)
{
	memset(snapshot, 0, sizeof(*snapshot));
	assert_ok(run_load(&snapshot->run, state, index));
	assert_ok(map_get(state->job_keys, index, &snapshot->key));
	assert_ok(map_sum_cpus(state->job_counts, index, &snapshot->counts,
			       sizeof(snapshot->counts)));
	for (__u32 i = 0; i < ARRAY_SIZE(snapshot->slots); i++)
		assert_ok(map_get_locked(state->slots, weir_slot_index(&snapshot->run.job, i),
					 &snapshot->slots[i]));
}

static void contribute(const struct test_job *job, unsigned int slot, unsigned int turn)
{
	struct packet packet = rank_data(job, turn % SIZE, turn / SIZE, WEIR_LINE);

	packet.hdr.slot = slot;
	if (slot == WEIR_OPENING_SLOT)
		packet.hdr.prefix.kind = WEIR_KIND_OPEN;
	if (turn == SIZE - 1)
		expect_result(job, packet);
	else
		expect_added(job, packet);
}

void snapshot_start(struct snapshot *snapshot, const struct box *box, const char *name)
{
	struct test_job job;

	test_job_start(&job, box, (struct job_shape){ .name = name, .size = SIZE });
	for (unsigned int slot = 0; slot <= TEST_JOB_WINDOW; slot++)
		for (unsigned int turn = 0; turn <= SIZE; turn++)
			contribute(&job, slot, turn);
	take(snapshot, &box->state, job.run.index);
}

bool snapshot_holds(const struct snapshot *snapshot)
{
	static struct snapshot now;

	take(&now, snapshot->run.state, snapshot->run.index);
	return !memcmp((const void *)&now, (const void *)snapshot, sizeof(now));
}
