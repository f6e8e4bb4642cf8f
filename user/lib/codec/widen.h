/* SPDX-License-Identifier: MIT */
/* float16 and bfloat16 to float32, which is exact; and a sum in double back to any of the three. */
#pragma once

#include "lib/codec/chunk.h"

/* The chunk's input as float32: itself, or converted into room for as many. */
const float *widen(const struct chunk *chunk, float *room);
/* Rounds the sums once, to nearest and ties to even, into the chunk's output. None is NaN. */
void narrow(const struct chunk *chunk, const double *sums);

/* Stores an infinity, or with both signs NaN, as the chunk's element. */
void put_nonfinite(const struct chunk *chunk, size_t index, bool positive, bool negative);

/* With many ranks, the largest values round up past their type. It undoes put_nonfinite(). */
void keep_average_finite(const struct chunk *chunk);
