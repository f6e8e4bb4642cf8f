// SPDX-License-Identifier: MIT
#include "lib/engine/backlog.h"

#include "common/error.h"
#include "common/util.h"

struct absentee {
	struct task task;
	struct absentee *next;
	struct weir_call call;
	size_t bytes;
	max_align_t out[];
};

/* It claims the first partition only to pass for a whole call, and is granted none. */
static int init_task(struct absentee *absentee, const struct session *session)
{
	const void *parts[WEIR_MAX_RANKS] = { absentee->out };
	const struct weir_call *call = &absentee->call;
	int err =
		task_init(&absentee->task,
			  &(struct call){
				  .in = absentee->out,
				  .out = absentee->out,
				  .count = call->count,
				  .type = call->type,
				  .op = call->op,
				  .precision = call->precision,
				  .quorum = true,
				  .parts = call->collective == WEIR_COLLECTIVE_CODED ? parts : NULL,
				  .partitions = call->partitions,
			  },
			  session);

	absentee->task.absentee = true;
	return err;
}

struct task *backlog_add(struct backlog *backlog, const struct session *session,
			 const struct weir_call *call)
{
	struct absentee *absentee = NULL;
	size_t bytes = 0;

	if (call->type < TYPE_COUNT && call->count < PTRDIFF_MAX / sizeof(double)) {
		bytes = call->count * types[call->type].bytes;
		absentee = malloc(sizeof(*absentee) + bytes);
	}
	if (!absentee) {
		set_error("no memory for the result of a call that went ahead without this rank");
		return NULL;
	}
	*absentee = (struct absentee){ .call = *call, .bytes = bytes };
	if (init_task(absentee, session)) {
		free(absentee);
		return NULL;
	}
	*(backlog->first ? &backlog->last->next : &backlog->first) = absentee;
	backlog->last = absentee;
	backlog->unclaimed = backlog->unclaimed ?: absentee;
	backlog->bytes += sizeof(*absentee) + bytes;
	return &absentee->task;
}

void backlog_claim(struct backlog *backlog, const struct session *session, struct task *task)
{
	struct absentee *absentee = backlog->unclaimed;
	union weir_meta theirs, own;

	task->voided = !absentee;
	if (!absentee)
		return;
	own.opening.call = call_describe(&task->call, session->rank);
	theirs.opening.call = absentee->call;
	if (task->call.catches_up) {
		own.opening.call = absentee->call;
		own.opening.call.count = task->call.count;
		own.opening.call.type = task->call.type;
		own.opening.call.rank = session->rank;
	}
	task->conflicted = !weir_calls_agree(&theirs, &own);
	task->conflict[0] = theirs.opening.call;
	task->conflict[1] = own.opening.call;
	task->voided = task->call.catches_up && task->conflicted;
	if (task->voided)
		return;
	task->claims = true;
	backlog->unclaimed = absentee->next;
}

void backlog_deliver(struct backlog *backlog, struct task *task)
{
	struct absentee *absentee = backlog->first;

	if (!task->conflicted && absentee->bytes)
		memcpy(task->call.out, absentee->out, absentee->bytes);
	task->coverage = absentee->task.coverage;
	backlog->first = absentee->next;
	backlog->bytes -= sizeof(*absentee) + absentee->bytes;
	free(absentee);
}

void backlog_free(struct backlog *backlog)
{
	for (struct absentee *next; backlog->first; backlog->first = next) {
		next = backlog->first->next;
		free(backlog->first);
	}
}
