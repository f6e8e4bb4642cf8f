/* SPDX-License-Identifier: MIT */
/* weir --version: which build this is, and which version of each format it makes. */
#pragma once

#include <json-c/json.h>

void describe_version(json_object *result);
