/* SPDX-License-Identifier: MIT */
/*
 * Values that travel at their own width: integers, the minimum and maximum of floats, and whatever
 * is only copied. The box has only an unsigned maximum, and no minimum or AND. So values are turned
 * into keys, by flipping bits, on which its maximum or its OR gives what was asked for.
 */
#pragma once

#include "lib/codec/chunk.h"

enum weir_lanes plain_lanes(enum weir_type type, enum weir_op op);
/* Neither touches the payload past the values. */
void plain_put(const struct chunk *chunk, void *payload);
void plain_get(const struct chunk *chunk, const void *payload);
