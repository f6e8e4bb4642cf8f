/* SPDX-License-Identifier: MIT */
/*
 * Leaving out the blocks that are zero on every rank. The vector is dealt out in pieces to spans,
 * so that values in one part of it still use all slots. A round of ORs gives a span's map of the
 * blocks that some rank has, and those alone are packed into chunks. Each keeps its own scale, so
 * the results have the bits that they would have had.
 */
#pragma once

#include "lib/codec/chunk.h"

#define PIECE_BLOCKS 16
#define SPAN_BLOCKS  4096
/* A smaller vector could not save the two rounds that a map costs. */
#define SPARSE_LEAST 16384

struct span {
	size_t index, spans;
	unsigned int blocks;
	uint64_t map[SPAN_BLOCKS / 64];
};

/* Some of the blocks in a span's map: those from first to before end. */
struct batch {
	unsigned int first, end, blocks;
};

/* In all of these, whole is the call's vector. */

/* Judges by a sample. */
bool sparse_is_worthwhile(const struct chunk *whole);
size_t sparse_spans(size_t count, unsigned int window);

void span_init(struct span *span, const struct chunk *whole, size_t index, size_t spans);
size_t span_map_bytes(const struct span *span);
void span_put_map(const struct span *span, const struct chunk *whole, void *payload);
/* Takes the agreed map, and zeroes the output's other blocks. */
void span_get_map(struct span *span, const struct chunk *whole, const void *payload);

/* The next ones from first on, as many as there are up to most. */
struct batch span_batch(const struct span *span, unsigned int first, unsigned int most);
void span_pack(const struct span *span, struct batch batch, const struct chunk *whole,
	       void *packed);
void span_unpack(const struct span *span, struct batch batch, const struct chunk *whole,
		 const void *packed);
