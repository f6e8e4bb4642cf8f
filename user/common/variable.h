/* SPDX-License-Identifier: MIT */
/*
 * Reads settings from the environment, which docs/reference/environment.md lists. An empty variable
 * counts as unset.
 */
#pragma once

#include <stdbool.h>

/* NULL if it is unset. */
const char *variable_text(const char *name);

/* These leave the result alone if the variable is unset, and also when they fail. */
int variable_switch(const char *name, bool *on);
int variable_timeout(const char *name, unsigned int *ms);
