/* SPDX-License-Identifier: MIT */
/* Converts between request types' names, which differ by protocol, and their indexes in a plan. */
#pragma once

#include <stdbool.h>

#include "layout.h"

/* The name of every type that has none of its own. */
#define OTHER_TYPE_NAME "other"

struct type_text {
	char text[24];
};

struct type_text type_text(const struct weir_service *service, const struct weir_plan *plan,
			   unsigned int type);

/*
 * Marks in chosen, of WEIR_MAX_TYPES entries, the types that text names. A large raw value that has
 * no index gets one in plan.
 */
int types_parse(const struct weir_service *service, struct weir_plan *plan, const char *text,
		bool *chosen);
