/* SPDX-License-Identifier: MIT */
/* Writes a frame of 'weir top' as text. */
#pragma once

#include "cli/base/result.h"

/* Where its tables need more lines than that, they keep the rows that matter most. */
void top_view_write(json_object *frame, size_t lines, FILE *out);
