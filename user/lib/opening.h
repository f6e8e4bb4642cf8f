/* SPDX-License-Identifier: MIT */
/* A call's first round, in which the box compares the ranks' calls, and a small one is done. */
#ifndef WEIR_LIB_OPENING_H
#define WEIR_LIB_OPENING_H

#include "lib/task.h"
#include "lib/window.h"

void opening_send(struct window *window, const struct codec *codec, const struct task *task);
/* Takes the result of an opening that had no conflict. */
void opening_finish(const struct session *session, const struct task *task, const void *payload);
/* Finds a unit's scales in that result, and says whether it had room for them. */
bool opening_scales(const struct session *session, const struct task *task, const void *payload,
		    size_t unit, struct weir_scales *scales);

#endif
