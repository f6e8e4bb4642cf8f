/* SPDX-License-Identifier: MIT */
/* The difference between two configurations, for the user to read. It never shows a key. */
#pragma once

#include <json-c/json.h>
#include <stdio.h>

#include "control/config/config.h"

/* Adds a row to list for each section that differs. */
void changes_describe(json_object *list, const struct config *present, const struct config *wanted);
/* Writes such a row as one line for the controller's log. */
void change_sentence(json_object *row, char *sentence, size_t size);
