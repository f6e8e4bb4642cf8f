/* SPDX-License-Identifier: MIT */
/* What happened between two descriptions of a box. */
#pragma once

#include "cli/base/result.h"

/* Returns a new object. It shares values with now, so change none of them. */
json_object *rates_between(json_object *before, json_object *now, double seconds);
