/* SPDX-License-Identifier: MIT */
/* One packet's worth of a call's values, to and from a payload. */
#ifndef WEIR_LIB_CHUNK_H
#define WEIR_LIB_CHUNK_H

#include "lib/call.h"
#include "lib/codec.h"

struct chunk {
	const struct codec *codec;
	const void *in;
	void *out;
	size_t count;
	unsigned int ranks;
	unsigned int divisor;
};

/* Whole blocks, padded with zeros. */
size_t chunk_wire_bytes(const struct chunk *chunk);

/* Returns the payload's length. */
size_t chunk_put_integers(const struct chunk *chunk, void *payload);
void chunk_get_integers(const struct chunk *chunk, const void *payload);

void chunk_scan(const struct chunk *chunk, struct weir_scales *scales);
void chunk_put_floats(const struct chunk *chunk, const struct weir_scales *scales, void *payload);
/* Reads classes only if the scales say that some value is not finite. */
void chunk_get_floats(const struct chunk *chunk, const struct weir_scales *scales,
		      const void *payload, const __u8 *classes);

/* Counts, for each element, the ranks that hold an infinity of either sign. NaN counts as both. */
void chunk_put_classes(const struct chunk *chunk, void *payload);
void chunk_get_classes(const struct chunk *chunk, const void *payload, __u8 *classes);

/*
 * Puts the floats at the rank's own place among zeros, so that the sum is all ranks' values side by
 * side. Returns the payload's length.
 */
size_t chunk_put_gathered(const struct chunk *chunk, unsigned int rank, void *payload);
void chunk_get_gathered(const struct chunk *chunk, const void *payload);

#endif
