/* SPDX-License-Identifier: MIT */
/* Settings from the environment: see docs/reference/environment.md. An empty variable counts as
 * unset. */
#pragma once

#include <stdbool.h>

/* NULL if it is unset. */
const char *variable_text(const char *name);

/* These leave the result alone if it is unset, or bad. */
int variable_switch(const char *name, bool *on);
int variable_timeout(const char *name, unsigned int *ms);
