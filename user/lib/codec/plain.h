/* SPDX-License-Identifier: MIT */
/*
 * Values that travel at their own width: integers, the minimum and maximum of floats, and whatever
 * is only copied. The box has only an unsigned maximum, and no minimum or AND. So values are turned
 * into keys, by flipping bits, on which its maximum or its OR gives what was asked for.
 *
 * The 16-bit floats of just two ranks are added as integers. Each rank can then tell the other's
 * value, and add it as a ring would. plain_get() needs the chunk's input for that.
 */
#pragma once

#include "lib/codec/chunk.h"

enum weir_lanes plain_lanes(enum weir_type type, enum weir_op op);
/* Neither touches the payload past the values. */
void plain_put(const struct chunk *chunk, void *payload);
void plain_get(const struct chunk *chunk, const void *payload);
