/* SPDX-License-Identifier: MIT */
/*
 * Leaving out the blocks that are zero on every rank. The vector is cut into pieces, which are
 * dealt out in turn to spans, so that all slots are used even if the values lie close together. A
 * round of ORs gives each span a map of the blocks that some rank has values in. Only those are
 * packed into chunks. Each keeps its own scale, so the result has the bits of a dense call.
 */
#pragma once

#include "lib/codec/chunk.h"

#define PIECE_BLOCKS 16
#define SPAN_BLOCKS  4096
/* A smaller vector could not save the two rounds that a map costs. */
#define SPARSE_LEAST 16384

struct span {
	struct chunk whole; /* the call's vector */
	size_t index, spans;
	unsigned int blocks;
	uint64_t map[SPAN_BLOCKS / 64];
};

/* The mapped blocks of a span from bit first up to bit end, and how many they are. */
struct batch {
	unsigned int first, end, blocks;
};

/* A density that rules out skipping zeros. */
#define SPARSE_NEVER UINT32_MAX

/* Samples a whole vector. The OR of all ranks' densities says whether to skip its zeros. */
uint32_t sparse_density(const struct chunk *whole);
bool sparse_is_worthwhile(uint32_t density);
size_t sparse_spans(size_t count, unsigned int window);

void span_init(struct span *span, struct chunk whole, size_t index, size_t spans);
size_t span_map_bytes(const struct span *span);
/* source is the input, or one of the partitions that take its place. */
void span_put_map(const struct span *span, const void *source, void *payload);
/* Takes the agreed map, and zeroes the output's other blocks. */
void span_get_map(struct span *span, const void *payload);

/* The next mapped blocks from bit first on, but at most so many. */
struct batch span_batch(const struct span *span, unsigned int first, unsigned int most);
void span_pack(const struct span *span, struct batch batch, const void *source, void *packed);
void span_unpack(const struct span *span, struct batch batch, const void *packed);
