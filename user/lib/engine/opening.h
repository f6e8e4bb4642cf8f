/* SPDX-License-Identifier: MIT */
/* A call's first round, in which the box compares the ranks' calls, and a small one is done. */
#pragma once

#include "lib/base/transport.h"
#include "lib/engine/task.h"

void opening_send(struct rounds *rounds, const struct codec *codec, const struct task *task,
		  bool skips_zeros);
/* Whether that result is of a call that has gone ahead without this rank. */
bool opening_was_missed(const struct session *session, const struct result *result);
/* Fails if the call and the grants in a quorum's result make no sense. */
int opening_check(const struct session *session, const struct result *result);
/* Takes the result of an opening that had no conflict. */
void opening_finish(const struct session *session, struct task *task, const struct result *result);
/* Finds a unit's scales in that result's payload, and says whether it had room for them. */
bool opening_scales(const struct session *session, const struct task *task, const void *payload,
		    size_t unit, struct weir_scales *scales);
