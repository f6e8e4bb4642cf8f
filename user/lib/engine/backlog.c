// SPDX-License-Identifier: MIT
#include "lib/engine/backlog.h"

#include "common/error.h"
#include "common/util.h"

struct missed_call {
	struct task task;
	struct missed_call *next;
	struct weir_call call;
	size_t bytes;
	max_align_t out[];
};

/* A coded call must hold some partition to be valid. This one is never assigned it. */
static int init_task(struct missed_call *missed, const struct session *session)
{
	const void *parts[WEIR_MAX_RANKS] = { missed->out };
	const struct weir_call *theirs = &missed->call;
	const struct call call = { missed->out,
				   missed->out,
				   theirs->count,
				   theirs->type,
				   theirs->op,
				   .precision = theirs->precision,
				   .quorum = true,
				   .parts = theirs->collective == WEIR_COLLECTIVE_CODED ? parts :
											  NULL,
				   .partitions = theirs->partitions };
	int err = task_init(&missed->task, &call, session);

	missed->task.internal = true;
	return err;
}

struct task *backlog_add(struct backlog *backlog, const struct session *session,
			 const struct weir_call *call)
{
	struct missed_call *missed = NULL;
	size_t bytes = 0;

	if (call->type < TYPE_COUNT && call->count < PTRDIFF_MAX / sizeof(double)) {
		bytes = call->count * types[call->type].bytes;
		missed = malloc(sizeof(*missed) + bytes);
	}
	if (!missed) {
		set_error("no memory for the result of a call that went ahead without this rank");
		return NULL;
	}
	*missed = (struct missed_call){ .call = *call, .bytes = bytes };
	if (init_task(missed, session)) {
		free(missed);
		return NULL;
	}
	*(backlog->first ? &backlog->last->next : &backlog->first) = missed;
	backlog->last = missed;
	backlog->unclaimed = backlog->unclaimed ?: missed;
	backlog->bytes += sizeof(*missed) + bytes;
	return &missed->task;
}

void backlog_claim(struct backlog *backlog, struct task *task)
{
	struct missed_call *missed = backlog->unclaimed;
	union weir_meta theirs, own;

	task->voided = !missed;
	if (!missed)
		return;
	own.opening.call = call_describe(&task->call, task->session->rank);
	theirs.opening.call = missed->call;
	if (task->call.catches_up) {
		own.opening.call = missed->call;
		own.opening.call.count = task->call.count;
		own.opening.call.type = task->call.type;
		own.opening.call.rank = task->session->rank;
	}
	task->conflicted = !weir_calls_agree(&theirs, &own);
	task->conflict[0] = theirs.opening.call;
	task->conflict[1] = own.opening.call;
	task->voided = task->call.catches_up && task->conflicted;
	if (task->voided)
		return;
	task->claims = true;
	backlog->unclaimed = missed->next;
}

void backlog_deliver(struct backlog *backlog, struct task *task)
{
	struct missed_call *missed = backlog->first;

	if (!task->conflicted && missed->bytes)
		memcpy(task->call.out, missed->out, missed->bytes);
	task->coverage = missed->task.coverage;
	backlog->first = missed->next;
	backlog->bytes -= sizeof(*missed) + missed->bytes;
	free(missed);
}

void backlog_rewind(struct backlog *backlog, uint64_t calls)
{
	struct missed_call **place = &backlog->first;

	for (; *place && (*place)->task.number <= calls; place = &(*place)->next)
		backlog->last = *place;
	while (*place) {
		struct missed_call *missed = *place;

		*place = missed->next;
		backlog->bytes -= sizeof(*missed) + missed->bytes;
		free(missed);
	}
	backlog->unclaimed = backlog->first;
}

void backlog_free(struct backlog *backlog)
{
	for (struct missed_call *next; backlog->first; backlog->first = next) {
		next = backlog->first->next;
		free(backlog->first);
	}
}
