// SPDX-License-Identifier: MIT
#include "lib/codec/sparse.h"

#include <string.h>

#include "common/util.h"

#define PIECE_VALUES ((size_t)PIECE_BLOCKS * CODEC_BLOCK)
#define SAMPLES	     128
#define DENSITY_BITS 32
/* A span with fewer pieces than this would mostly send part-filled packets. */
#define USUAL_PIECES 8

struct extent {
	size_t offset, length;
};

static size_t block_bytes(const struct chunk *whole)
{
	return (size_t)CODEC_BLOCK * types[whole->type].bytes;
}

/* Where a block lies in the vector, in bytes. The last block may be short. */
static struct extent extent_of(const struct chunk *whole, size_t block)
{
	size_t offset = block * block_bytes(whole);

	return (struct extent){ offset, MIN(block_bytes(whole),
					    whole->count * types[whole->type].bytes - offset) };
}

/* The bits of a word that make it nonzero. Where floats are added -0 is zero, so signs do not. */
static uint64_t bits_that_count(const struct chunk *whole)
{
	uint64_t signs = whole->precision ? type_top_bit(&types[whole->type]) : 0;

	for (unsigned int width = 8 * types[whole->type].bytes; width < 64; width *= 2)
		signs |= signs << width;
	return ~signs;
}

static bool has_values(const struct chunk *whole, const void *source, size_t block,
		       uint64_t counted)
{
	struct extent extent = extent_of(whole, block);
	const char *bytes = source + extent.offset;
	uint64_t any = 0, word = 0;

	for (size_t i = 0; i < extent.length / sizeof(word); i++) {
		memcpy(&word, bytes + i * sizeof(word), sizeof(word));
		any |= word;
	}
	if (extent.length % sizeof(word))
		memcpy(&word, bytes + extent.length - extent.length % sizeof(word),
		       extent.length % sizeof(word));
	return (any | word) & counted;
}

/* The samples are unevenly spaced, so that a regular pattern cannot mislead them. */
static bool sample_has_values(const struct chunk *whole, size_t index, uint64_t counted)
{
	size_t stride = whole->count / CODEC_BLOCK / SAMPLES;

	return has_values(whole, whole->in,
			  index * stride + (index * 0x9e3779b97f4a7c15 >> 32) % stride, counted);
}

/*
 * Level precision sends a dense vector in fewer bytes for each value than a sparse one. So it does
 * not do for each rank to have zeros of its own: many of the same blocks must be zero on all.
 */
uint32_t sparse_density(const struct chunk *whole)
{
	const uint64_t counted = bits_that_count(whole);
	unsigned int zeros = 0;
	uint32_t density = 0;

	if (whole->precision == WEIR_PRECISION_LEVEL) {
		for (size_t bit = 0; bit < DENSITY_BITS; bit++)
			density |= (uint32_t)sample_has_values(whole, bit * SAMPLES / DENSITY_BITS,
							       counted)
				   << bit;
		return density;
	}
	for (size_t i = 0; i < SAMPLES && zeros < SAMPLES / 8; i++)
		zeros += !sample_has_values(whole, i, counted);
	return zeros == SAMPLES / 8 ? 0 : SPARSE_NEVER;
}

bool sparse_is_worthwhile(uint32_t density)
{
	return __builtin_popcount(density) <= DENSITY_BITS * 5 / 8;
}

size_t sparse_spans(size_t count, unsigned int window)
{
	size_t pieces = howmany(count, PIECE_VALUES);
	size_t least = howmany(pieces, SPAN_BLOCKS / PIECE_BLOCKS);

	return MAX(MIN(pieces / USUAL_PIECES, roundup(least, window)), least);
}

static size_t block_at(const struct span *span, unsigned int bit)
{
	return (bit / PIECE_BLOCKS * span->spans + span->index) * PIECE_BLOCKS + bit % PIECE_BLOCKS;
}

void span_init(struct span *span, struct chunk whole, size_t index, size_t spans)
{
	size_t blocks = howmany(whole.count, CODEC_BLOCK);

	span->whole = whole;
	span->index = index;
	span->spans = spans;
	span->blocks = howmany(howmany(blocks, PIECE_BLOCKS) - index, spans) * PIECE_BLOCKS;
	while (block_at(span, span->blocks - 1) >= blocks)
		span->blocks--;
}

size_t span_map_bytes(const struct span *span)
{
	return howmany(span->blocks, 64) * sizeof(uint64_t);
}

static bool is_mapped(const struct span *span, unsigned int bit)
{
	return span->map[bit / 64] >> bit % 64 & 1;
}

void span_put_map(const struct span *span, const void *source, void *payload)
{
	const uint64_t counted = bits_that_count(&span->whole);
	uint8_t *map = memset(payload, 0, span_map_bytes(span));

	for (unsigned int bit = 0; bit < span->blocks; bit++)
		map[bit / 8] |= has_values(&span->whole, source, block_at(span, bit), counted)
				<< bit % 8;
}

void span_get_map(struct span *span, const void *payload)
{
	memcpy(span->map, payload, span_map_bytes(span));
	for (unsigned int bit = 0; bit < span->blocks; bit++) {
		struct extent extent = extent_of(&span->whole, block_at(span, bit));

		if (!is_mapped(span, bit))
			memset(span->whole.out + extent.offset, 0, extent.length);
	}
}

struct batch span_batch(const struct span *span, unsigned int first, unsigned int most)
{
	struct batch batch = { first, first, 0 };

	for (; batch.end < span->blocks && batch.blocks < most; batch.end++)
		batch.blocks += is_mapped(span, batch.end);
	return batch;
}

void span_pack(const struct span *span, struct batch batch, const void *source, void *packed)
{
	const struct chunk *whole = &span->whole;

	for (unsigned int bit = batch.first; bit < batch.end; bit++) {
		struct extent extent;

		if (!is_mapped(span, bit))
			continue;
		extent = extent_of(whole, block_at(span, bit));
		memcpy(packed, source + extent.offset, extent.length);
		memset(packed + extent.length, 0, block_bytes(whole) - extent.length);
		packed += block_bytes(whole);
	}
}

void span_unpack(const struct span *span, struct batch batch, const void *packed)
{
	const struct chunk *whole = &span->whole;
	for (unsigned int bit = batch.first; bit < batch.end; bit++) {
		struct extent extent;

		if (!is_mapped(span, bit))
			continue;
		extent = extent_of(whole, block_at(span, bit));
		memcpy(whole->out + extent.offset, packed, extent.length);
		packed += block_bytes(whole);
	}
}
