/* SPDX-License-Identifier: MIT */
/*
 * The results of calls that went ahead without this rank, until it makes those calls itself. Each
 * is received by a task that has nothing to add, and a buffer of its own.
 */
#pragma once

#include "lib/engine/task.h"

struct backlog {
	struct absentee *first, *last;
	struct absentee *unclaimed; /* the first that no call has come for */
	size_t bytes, limit;
};

/* For the call that an opening's result describes. Returns NULL on failure. */
struct task *backlog_add(struct backlog *backlog, const struct session *session,
			 const struct weir_call *call);
/* Pairs a call with the oldest unclaimed result. One that catches up may find none. */
void backlog_claim(struct backlog *backlog, const struct session *session, struct task *task);
/* Gives a call the result that it has claimed, which must be whole and the oldest. */
void backlog_deliver(struct backlog *backlog, struct task *task);
void backlog_free(struct backlog *backlog);

static inline bool backlog_has_room(const struct backlog *backlog)
{
	return backlog->bytes < backlog->limit;
}
