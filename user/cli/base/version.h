/* SPDX-License-Identifier: MIT */
/* weir --version: which build this is, and which version of each format it makes. */
#pragma once

#include <json-c/json.h>

/*
 * The version of the configuration file's format. Raise it when a file may hold something new, and
 * go on reading the older files in tests/fixtures/config-*.ini.
 */
#define CONFIG_VERSION 1

/* The version, with the commit if that is known. */
const char *release_text(void);
void describe_version(json_object *result);
