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

#include <json-c/json.h>

enum apply_purpose {
	APPLY_DRY_RUN,
	APPLY_NOW,
	APPLY_AT_START, /* a controller is starting, so no other may be running */
	APPLY_RELOAD,	/* a controller is running, so the state must still be there */
};

/* Puts the changes and any notes into result. */
int apply_file(const char *path, enum apply_purpose purpose, json_object *result);
