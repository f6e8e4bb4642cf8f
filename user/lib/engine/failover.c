// SPDX-License-Identifier: MIT
#include "lib/engine/failover.h"

#include "common/error.h"
#include "common/util.h"

/* task_init() fails only for a call that was invalid already, and leaves it so. */
static void run(struct failover *failover, enum failover_step step, struct call call, uint64_t now)
{
	failover->step = step;
	task_init(&failover->running, &call, &failover->pipeline->rounds->session);
	pipeline_add(failover->pipeline, &failover->running, now);
}

static void make_call(struct failover *failover, uint64_t now)
{
	struct call call = failover->first->call;

	call.in = failover->input ?: call.in;
	failover->has_result = false;
	run(failover, FAILOVER_CALLING, call, now);
}

static bool keep_input(struct failover *failover, size_t bytes)
{
	failover->input = bytes ? malloc(bytes) : NULL;
	if (failover->input)
		memcpy(failover->input, failover->first->call.in, bytes);
	return !bytes || failover->input;
}

static void start_next(struct failover *failover, uint64_t now)
{
	unsigned int size = failover->pipeline->rounds->session.size;

	if (failover->input ||
	    keep_input(failover, call_overwritten_bytes(&failover->first->call, size)))
		make_call(failover, now);
	else
		failover->pipeline->failure =
			fail(ENOMEM, "no memory to keep the input for a standby");
}

void failover_add(struct failover *failover, struct task *task, uint64_t now)
{
	task->next = NULL;
	*(failover->first ? &failover->last->next : &failover->first) = task;
	failover->last = task;
	if (failover->step == FAILOVER_IDLE)
		start_next(failover, now);
}

/*
 * The confirmation is a barrier with an operation, which no caller's barrier has. So a rank with no
 * standby, which does not confirm, causes a conflict and cannot be mistaken for one that does.
 */
static void confirm(struct failover *failover, uint64_t now)
{
	failover->has_result = true;
	failover->first->conflicted = failover->running.conflicted;
	memcpy(failover->first->conflict, failover->running.conflict,
	       sizeof(failover->running.conflict));
	run(failover, FAILOVER_CONFIRMING,
	    (struct call){ .collective = WEIR_COLLECTIVE_BARRIER, .op = WEIR_MAX }, now);
}

static struct task *end_call(struct failover *failover, uint64_t now)
{
	struct task *task = failover->first;

	failover_free(failover);
	failover->first = task->next;
	failover->ended++;
	failover->has_result = false;
	failover->step = FAILOVER_IDLE;
	if (failover->first)
		start_next(failover, now);
	return task == &failover->stand_in ? NULL : task;
}

struct task *failover_take(struct failover *failover, uint64_t now)
{
	if (!pipeline_take(failover->pipeline, now))
		return NULL;
	if (failover->step == FAILOVER_CALLING) {
		confirm(failover, now);
		return NULL;
	}
	if (failover->running.conflicted) {
		failover->pipeline->failure = fail(EPROTO, "only some of the ranks have a standby");
		return NULL;
	}
	if (failover->step == FAILOVER_CONFIRMING || failover->most_ended > failover->ended)
		return end_call(failover, now);
	failover->step = FAILOVER_IDLE;
	if (failover->first)
		start_next(failover, now);
	return NULL;
}

void failover_resume(struct failover *failover, uint64_t now)
{
	run(failover, FAILOVER_COMPARING,
	    (struct call){ .in = &failover->ended,
			   .out = &failover->most_ended,
			   .count = 1,
			   .type = WEIR_U64,
			   .op = WEIR_MAX },
	    now);
}

struct task *failover_release(struct failover *failover)
{
	unsigned int size = failover->pipeline->rounds->session.size;
	struct task *task = failover->first, *stand_in = &failover->stand_in;

	if (!failover->has_result || task == stand_in)
		return NULL;
	failover->scratch = failover->scratch ?: malloc(call_output_bytes(&task->call, size) + 1);
	if (!failover->scratch ||
	    (!failover->input && !keep_input(failover, call_input_bytes(&task->call, size))))
		return NULL;
	*stand_in = (struct task){ .call = task->call, .next = task->next, .internal = true };
	stand_in->call.out = task->call.out ? failover->scratch : NULL;
	stand_in->call.coverage = NULL;
	failover->first = stand_in;
	failover->last = failover->last == task ? stand_in : failover->last;
	return task;
}

void failover_free(struct failover *failover)
{
	free(failover->input);
	free(failover->scratch);
	failover->input = failover->scratch = NULL;
}
