/* SPDX-License-Identifier: MIT */
/*
 * This folder reads and writes the configuration file. 'weir apply' and 'weir serve' both go
 * through apply_file().
 *
 *   config_file  reads the file into a struct config, with the commands' own option readers
 *   sections     turns a struct config back into headings and settings, as text
 *   changes      compares the sections of two configurations, to say what will change
 *   apply        has user/control/config check the wanted configuration and put it in force
 *   showconf     prints the sections of the present one
 */
#pragma once

#include "cli/base/result.h"
#include "control/config/config.h"

/* config_file.c */

/* Free the configuration whether or not these succeed. Relative key files are found beside path. */
int config_file_load(struct config **config, const char *path);
int config_file_parse(struct config **config, const char *path, const char *text);

/* Whether a heading with this name is read and written back unchanged. */
bool config_file_can_name(const char *interface);

/* sections.c */
#define KEY_SETTING "key-digest"

/*
 * Leaves out the queues that except has too, so that a comparison shows only those that come or go.
 * except may be NULL.
 */
void sections_describe(json_object *sections, const struct config *config,
		       const struct config *except, bool with_keys);
void sections_print(json_object *sections, FILE *out);

/* changes.c */

/* Adds a row to list for each section that differs. */
void changes_describe(json_object *list, const struct config *present, const struct config *wanted);
/* Writes such a row as one line for the controller's log. */
void change_sentence(json_object *row, char *sentence, size_t size);

/* apply.c */
enum apply_purpose {
	APPLY_DRY_RUN,
	APPLY_NOW,
	APPLY_AT_START, /* a controller is starting, so no other may be running */
	APPLY_RELOAD,	/* a controller is running, so the state must still be there */
};

/* Puts the changes and any notes into result. */
int apply_file(const char *path, enum apply_purpose purpose, json_object *result);
