/* SPDX-License-Identifier: MIT */
/*
 * A call's first round. In it the box checks that all ranks make the same call, and grants the call
 * its slots. A small call's values travel in it too, so that such a call needs no other round.
 */
#pragma once

#include "lib/base/transport.h"
#include "lib/engine/task.h"

/* overlaps says that an earlier call has yet to make its last round. */
void opening_send(struct rounds *rounds, const struct codec *codec, const struct task *task,
		  bool skips_zeros, bool overlaps);
/* Whether that result is of a call that has gone ahead without this rank. */
bool opening_was_missed(const struct session *session, const struct result *result);
/* Fails if a quorum's result makes no sense. sent is the task that this rank is opening, or NULL.
 */
int opening_check(const struct session *session, const struct task *sent,
		  const struct result *result);
/* Takes the result of an opening on which the ranks agreed. */
void opening_finish(struct task *task, const struct result *result);
/*
 * The report that ends the payload of a task's opening, or NULL. The transport fills in the rest,
 * and leaves overlaps set in the result if it waits for a call that overlaps none.
 */
struct weir_report *opening_report(const struct task *task, const void *payload);
/* Copies a unit's scales out of that result's payload. Returns false if it does not have them. */
bool opening_scales(const struct task *task, const void *payload, size_t unit,
		    struct weir_scales *scales);
/* Where that payload has a unit's exponents, if the opening is one that carries them. */
const void *opening_exponents(const struct task *task, const void *payload, size_t unit);

static inline bool opening_finds_overlap(const struct task *task, const void *payload)
{
	return task->opening == OPENING_OVERLAP && *(const weir_word *)payload;
}

/* Whether the data rounds need that payload. */
static inline bool opening_agrees_scales(const struct task *task)
{
	return task->opening == OPENING_SCALES || task->opening == OPENING_EXPONENTS;
}
