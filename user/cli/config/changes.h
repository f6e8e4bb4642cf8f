/* SPDX-License-Identifier: MIT */
/* The difference between two configurations, for the user to read. It never holds a key. */
#pragma once

#include <json-c/json.h>
#include <stdio.h>

#include "control/config/config.h"

/* Adds a row to list for each section that differs. */
void changes_describe(json_object *list, const struct config *present, const struct config *wanted);
void change_sentence(json_object *row, char *sentence, size_t size);
