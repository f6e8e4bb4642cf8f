// SPDX-License-Identifier: MIT
#include "support/simulation_calls.h"

#include <stdio.h>

#include "common/ranks.h"

static void hold_parts(struct simulation *sim, struct simulation_worker *worker, const void **parts)
{
	const struct simulation_call *call = &sim->calls[worker->started];
	unsigned int rank = worker - sim->workers;

	for (unsigned int i = 0; i < call->copies; i++) {
		unsigned int part = (rank + i) % sim->size;
		struct buffers *buffers =
			i ? &worker->parts[worker->started][i] : &worker->buffers[worker->started];

		if (i)
			*buffers = vectors_prepare(&call->vectors, part, true);
		parts[part] = buffers->in;
	}
}

/* Turns the call into another, or into one with a bad argument. */
static void disagree(struct simulation *sim, struct call *call)
{
	if (!call->count || !below(sim, 3))
		call->type = TYPE_COUNT;
	else if (call->collective == WEIR_COLLECTIVE_ALLREDUCE || !sim->in_place)
		call->count = below(sim, call->count);
	else
		*call = (struct call){ .collective = WEIR_COLLECTIVE_BARRIER };
}

void simulation_begin_call(struct simulation *sim, struct simulation_worker *worker)
{
	const struct simulation_call *plan = &sim->calls[worker->started];
	struct buffers *buffers = &worker->buffers[worker->started];
	struct task *task = &worker->tasks[worker->started];
	const struct vectors *vectors = &plan->vectors;
	const void *parts[WEIR_MAX_RANKS] = { NULL };
	uint64_t now = sim->net.now;
	struct call call;

	*buffers = vectors_prepare(vectors, worker - sim->workers, sim->in_place);
	hold_parts(sim, worker, parts);
	call = simulation_call_for(vectors, buffers);
	call.quorum = plan->quorum;
	call.parts = plan->copies ? parts : NULL;
	call.partitions = plan->copies ? sim->size : 0;
	call.catches_up = (sim->has_standby ? worker->failover.confirmed :
					      worker->pipeline.opened) > worker->started &&
			  below(sim, 2);
	sim->catch_ups += call.catches_up;
	if (plan->odd_rank & RANK_BIT(worker - sim->workers))
		disagree(sim, &call);
	worker->started++;
	require(sim,
		!task_init(task, &call, &worker->pipeline.rounds->session) ||
			call.type == TYPE_COUNT,
		last_error());
	if (sim->has_standby)
		failover_add(&worker->failover, task, now);
	else
		pipeline_add(&worker->pipeline, task, now);
	/* It starts the next call without waiting for this one, or else afterwards. */
	worker->start_at = below(sim, 2) ? now + below(sim, 200000) : UINT64_MAX;
}

static void check_coverage(struct simulation *sim, struct simulation_call *call,
			   const struct task *task, unsigned int rank)
{
	const struct coverage *coverage = &task->coverage;
	unsigned int quorum = sim->trees[0].shape.job.quorum;

	call->partitions = call->partitions ?: coverage->partitions;
	call->contributors = call->contributors ?: coverage->contributors;
	require(sim,
		coverage->partitions == call->partitions &&
			coverage->contributors == call->contributors,
		"ranks differ on who contributed");
	require(sim, !(call->granted & coverage->granted), "a partition was granted twice");
	require(sim, !coverage->granted == !(coverage->contributors & RANK_BIT(rank)),
		"a rank differs on whether it contributed");
	require(sim,
		__builtin_popcountll(call->partitions) >= (int)(call->quorum ? quorum : sim->size),
		"a call went ahead with too few");
	call->granted |= coverage->granted;
	sim->missed_calls += task->claims;
	sim->sparse_calls += task->sparse;
}

static void check_result(struct simulation *sim, struct simulation_call *call, unsigned int rank,
			 const struct buffers *buffers)
{
	uint64_t hash = vectors_hash(buffers->out, buffers->out_bytes) | 1;
	struct vectors vectors = call->vectors;
	bool shared = buffers->out_bytes && vectors.collective != WEIR_COLLECTIVE_REDUCE &&
		      vectors.collective != WEIR_COLLECTIVE_REDUCE_SCATTER;
	uint64_t *agreed = &call->hashes[shared ? 0 : rank];

	if (call->hashed_partitions != call->partitions)
		memset(call->hashes, 0, sizeof(call->hashes));
	call->hashed_partitions = call->partitions;
	vectors.absent = all_ranks(sim->size) & ~call->partitions;
	if (*agreed && buffers->out_bytes)
		require(sim, hash == *agreed, "a result has other bits");
	else
		require(sim, vectors_check(&vectors, rank, buffers), "a result is wrong");
	*agreed = hash;
}

static void check_conflict(struct simulation *sim, const struct simulation_call *call,
			   unsigned int rank, const struct task *task)
{
	struct buffers fresh = vectors_prepare(&call->vectors, rank, sim->in_place);
	const struct simulation_worker *worker = &sim->workers[rank];
	char name[32];

	snprintf(name, sizeof(name), "rank %d ", __builtin_ctzll(call->odd_rank));
	require(sim, task_outcome(task) == -EINVAL && strstr(last_error(), name),
		"a rank was not told who made another call");
	require(sim, !memcmp(fresh.out, worker->buffers[worker->done].out, fresh.out_bytes),
		"a call that failed wrote its output");
	vectors_release(&fresh);
	sim->conflicts++;
}

void simulation_release_call(const struct simulation *sim, struct simulation_worker *worker,
			     unsigned int index)
{
	vectors_release(&worker->buffers[index]);
	for (unsigned int i = 1; i < sim->calls[index].copies; i++)
		vectors_release(&worker->parts[index][i]);
}

void simulation_end_call(struct simulation *sim, struct simulation_worker *worker,
			 const struct task *task)
{
	struct simulation_call *call = &sim->calls[worker->done];
	unsigned int rank = worker - sim->workers;

	assert_ptr_equal(task, &worker->tasks[worker->done]);
	if (call->odd_rank) {
		check_conflict(sim, call, rank, task);
	} else {
		require(sim, !task_outcome(task), last_error());
		check_coverage(sim, call, task, rank);
		check_result(sim, call, rank, &worker->buffers[worker->done]);
	}
	simulation_release_call(sim, worker, worker->done);
	/* It computes for a while, sometimes long enough for the others to poll or go ahead. */
	if (++worker->done == worker->started)
		worker->start_at =
			sim->net.now + below(sim, below(sim, 8) ? 50000 : 20 * NS_PER_MS);
}
