/* SPDX-License-Identifier: MIT */
/*
 * The codecs convert a caller's values into the integer lanes that a box can combine, and results
 * back. They work on a chunk, which is one packet's worth of a call, and know nothing of rounds.
 * docs/training/precision.md has the arithmetic.
 *
 *   plain    integers, minima, maxima and copies, at their own width
 *   element  sums of floats, each under its own scale
 *   grid     the scales of those, and element's usual cases in AVX-512
 *   levels   the coarse scales of the default precision, and how to agree them in few bytes
 *   block    sums of floats, with one scale for each block of 32
 *   half     the same in 16-bit lanes
 *   codec    block's inner loops for float32: portable, AVX2 and NEON, all with the same bits
 *   widen    16-bit floats to float32, and sums back to the caller's type
 *   sparse   leaves out the blocks that are zero on every rank
 *   combine  adds one packet to another as the box would, for a host's leader
 *
 * A *_scan() function finds the scales that the ranks must agree first, *_put() fills a payload,
 * and *_get() turns a result into the caller's output.
 */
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
	unsigned int absent; /* how many of those terms are missing, with a quorum */
	bool short_lanes;    /* its values travel in 16 bits, which the box widens */
	bool paired;	     /* it adds two ranks' 16-bit floats, which travel as they are */
};

static inline unsigned int chunk_terms(const struct chunk *chunk)
{
	return chunk->ranks - chunk->absent;
}

static inline unsigned int chunk_divisor(const struct chunk *chunk)
{
	return chunk->op == WEIR_AVG ? chunk_terms(chunk) : 1;
}

/*
 * Asks for the memory that the next chunks will need, which follows this one's input or output. A
 * CPU's own prefetching loses track between packets, and stops at the end of each page.
 */
#define PREFETCH_AHEAD 4096

static inline __attribute__((always_inline)) void chunk_prefetch(const struct chunk *chunk,
								 const char *values)
{
	const size_t bytes = chunk->count * types[chunk->type].bytes;

	for (size_t at = 0; at < bytes; at += WEIR_LINE)
		__builtin_prefetch(values + PREFETCH_AHEAD + at);
}

/* Keeps the chunk's elements from first on, but at most so many. */
static inline void chunk_shrink(struct chunk *chunk, size_t first, size_t most)
{
	size_t offset = first * types[chunk->type].bytes;

	chunk->in = chunk->in ? (const char *)chunk->in + offset : NULL;
	chunk->out = chunk->out ? (char *)chunk->out + offset : NULL;
	chunk->count = chunk->count - first < most ? chunk->count - first : most;
}

static inline struct chunk chunk_part(struct chunk chunk, size_t first, size_t most)
{
	chunk_shrink(&chunk, first, most);
	return chunk;
}
