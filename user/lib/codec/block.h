/* SPDX-License-Identifier: MIT */
/* Sums in block or half precision: floats as fixed point, under an exponent for each block. */
#pragma once

#include "lib/codec/chunk.h"

enum weir_lanes block_lanes(const struct chunk *chunk);
/* The chunk travels as whole blocks, padded with zeros. */
size_t block_wire_bytes(const struct chunk *chunk);

void block_scan(const struct codec *codec, const struct chunk *chunk, struct weir_scales *scales);
void block_put(const struct codec *codec, const struct chunk *chunk,
	       const struct weir_scales *scales, void *payload);
/* Reads classes only if the scales say that some value is not finite. */
void block_get(const struct codec *codec, const struct chunk *chunk,
	       const struct weir_scales *scales, const void *payload, const __u8 *classes);

/* A byte for each element, with a bit for either infinity. NaN has both. */
void block_put_classes(const struct chunk *chunk, __u8 *classes);
