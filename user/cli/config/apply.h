/* SPDX-License-Identifier: MIT */
/* Applying a configuration file, for 'weir apply' and 'weir serve'. */
#pragma once

#include <json-c/json.h>

enum apply_purpose {
	APPLY_DRY_RUN,
	APPLY_NOW,
	APPLY_AT_START, /* of a controller, so there must be no other */
	APPLY_RELOAD,	/* for a controller, so the state must still be there */
};

/* Puts the changes and any notes into result. */
int apply_file(const char *path, enum apply_purpose purpose, json_object *result);
