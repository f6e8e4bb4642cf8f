/* SPDX-License-Identifier: MIT */
/* The description of a box, in Prometheus's text format. */
#pragma once

#include "cli/base/result.h"

/* Takes the rarest types out of box, if it has too many. */
void metrics_write(json_object *box, FILE *out);
