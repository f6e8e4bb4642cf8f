/* SPDX-License-Identifier: MIT */
/*
 * The results of calls that a quorum finished without this rank. They are kept until the rank makes
 * those calls itself. Each is received into a buffer of its own, by a task that adds nothing.
 */
#pragma once

#include "lib/engine/task.h"

struct backlog {
	struct missed_call *first, *last;
	struct missed_call *unclaimed; /* the oldest that the rank has not made its call for */
	size_t bytes, limit;
};

/* Makes the task for the call that an opening's result describes. Returns NULL on failure. */
struct task *backlog_add(struct backlog *backlog, const struct session *session,
			 const struct weir_call *call);
/* Pairs a call with the oldest unclaimed result. A call that catches up may find none. */
void backlog_claim(struct backlog *backlog, struct task *task);
/* Copies out the result that a call has claimed, which must be complete and the oldest. */
void backlog_deliver(struct backlog *backlog, struct task *task);
/* Drops the results of the calls after so many, and every claim. */
void backlog_rewind(struct backlog *backlog, uint64_t calls);
void backlog_free(struct backlog *backlog);

static inline bool backlog_has_room(const struct backlog *backlog)
{
	return backlog->bytes < backlog->limit;
}
