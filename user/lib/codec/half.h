/* SPDX-License-Identifier: MIT */
/*
 * Half precision: blocks as in block.h, in 16-bit lanes that the box widens to add.
 * docs/training/precision.md has the arithmetic. These work on whole blocks.
 */
#pragma once

#include "lib/codec/chunk.h"

void half_encode(const float *in, size_t blocks, const uint8_t *exps, uint16_t *lanes);
/* The chunk gives the number of ranks and the operation. */
void half_decode(const struct chunk *chunk, const uint16_t *lanes, size_t blocks,
		 const uint8_t *exps, double *sums);
/* For a coded sum, which travels in 32 bits so that no partial sum is rounded. */
void half_widen(const uint16_t *lanes, size_t count, uint32_t *wide);
