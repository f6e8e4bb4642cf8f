/* SPDX-License-Identifier: MIT */
/* Sums in block precision: floats as fixed point, under an exponent for each CODEC_BLOCK. */
#ifndef WEIR_LIB_BLOCK_H
#define WEIR_LIB_BLOCK_H

#include "lib/chunk.h"

/* Whole blocks, padded with zeros. */
size_t block_wire_bytes(const struct chunk *chunk);

void block_scan(const struct codec *codec, const struct chunk *chunk, struct weir_scales *scales);
void block_put(const struct codec *codec, const struct chunk *chunk,
	       const struct weir_scales *scales, void *payload);
/* Reads classes only if the scales say that some value is not finite. */
void block_get(const struct codec *codec, const struct chunk *chunk,
	       const struct weir_scales *scales, const void *payload, const __u8 *classes);

/* Counts, for each element, the ranks that hold an infinity of either sign. NaN counts as both. */
void block_put_classes(const struct chunk *chunk, void *payload);
void block_get_classes(const struct chunk *chunk, const void *payload, __u8 *classes);

#endif
