/* SPDX-License-Identifier: MIT */
/* float16 and bfloat16 to float32, which is exact; and a sum in double back to any of the three. */
#pragma once

#include "lib/codec/chunk.h"

/* The chunk's input as float32. Unless it is that already, it is converted into room. */
const float *widen(const struct chunk *chunk, float *room);
/* Rounds sums into the chunk's output: once, to nearest and ties to even NaN is not kept. */
void narrow(const struct chunk *chunk, const double *sums);

/* Sets an element of the output to an infinity, or to NaN if both signs were seen. */
void put_nonfinite(const struct chunk *chunk, size_t index, bool positive, bool negative);

/*
 * With many ranks the largest finite values round up, and their average would overflow. This clamps
 * the output. Call it before put_nonfinite(), whose infinities it would clamp too.
 */
void keep_average_finite(const struct chunk *chunk);
