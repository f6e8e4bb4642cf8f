/* SPDX-License-Identifier: MIT */
/* A configuration as its file has it: an object with each heading's settings, all as text. */
#pragma once

#include <json-c/json.h>
#include <stdio.h>

#include "control/config/config.h"

#define KEY_SETTING "key-digest"

/* Leaves out the queues that except has too, unless that is NULL. */
void sections_describe(json_object *sections, const struct config *config,
		       const struct config *except, bool with_keys);
void sections_print(json_object *sections, FILE *out);
