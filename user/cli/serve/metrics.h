/* SPDX-License-Identifier: MIT */
/*
 * Writes the description of a box in Prometheus's text format. Tables in metrics.c say which of its
 * keys become which metrics.
 */
#pragma once

#include "cli/base/result.h"

/* Takes the rarest types out of box, if it has too many. */
void metrics_write(json_object *box, FILE *out);
