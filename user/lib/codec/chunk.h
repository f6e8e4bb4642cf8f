/* SPDX-License-Identifier: MIT */
/* One packet's worth of a call's values. plain.h, block.h and element.h convert it. */
#pragma once

#include "lib/base/types.h"
#include "lib/codec/codec.h"
#include "wire.h"

/* The most floats in a payload. */
#define CHUNK_FLOATS (WEIR_MAX_PAYLOAD / sizeof(float))

struct chunk {
	const void *in; /* NULL if this rank sends none of it */
	void *out;	/* NULL if it receives none */
	size_t count;
	enum weir_type type;
	enum weir_op op;
	unsigned int ranks; /* how many terms a sum must have room for */
	enum weir_precision precision;
	unsigned int absent; /* how many of those it lacks */
	bool wide; /* half precision in 32-bit lanes, since its sums are added to others */
};

static inline unsigned int chunk_terms(const struct chunk *chunk)
{
	return chunk->ranks - chunk->absent;
}

static inline unsigned int chunk_divisor(const struct chunk *chunk)
{
	return chunk->op == WEIR_AVG ? chunk_terms(chunk) : 1;
}

/* Its elements from first on, and at most so many. */
static inline struct chunk chunk_part(struct chunk chunk, size_t first, size_t most)
{
	size_t offset = first * types[chunk.type].bytes;

	chunk.in = chunk.in ? (const char *)chunk.in + offset : NULL;
	chunk.out = chunk.out ? (char *)chunk.out + offset : NULL;
	chunk.count = chunk.count - first < most ? chunk.count - first : most;
	return chunk;
}
