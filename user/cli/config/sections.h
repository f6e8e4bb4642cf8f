/* SPDX-License-Identifier: MIT */
/* A configuration as its file has it: a JSON object of headings, each with its settings as text. */
#pragma once

#include <json-c/json.h>
#include <stdio.h>

#include "control/config/config.h"

#define KEY_SETTING "key-digest"

/*
 * Leaves out the queues that except has too, so that a comparison shows only those that come or go.
 * except may be NULL.
 */
void sections_describe(json_object *sections, const struct config *config,
		       const struct config *except, bool with_keys);
void sections_print(json_object *sections, FILE *out);
