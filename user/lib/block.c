// SPDX-License-Identifier: MIT
#include "lib/block.h"

#include "common/util.h"
#include "lib/codec_impl.h"
#include "lib/widen.h"

#define BLOCK_BYTES (CODEC_BLOCK * sizeof(float))

#define CLASS_POSITIVE 1
#define CLASS_NEGATIVE 2

_Static_assert(BLOCK_BYTES == WEIR_PAYLOAD_STEP, "payloads hold whole blocks");
_Static_assert(WEIR_MAX_PAYLOAD / BLOCK_BYTES <= sizeof(((struct weir_scales *)0)->exps),
	       "the header has an exponent for each block");

static size_t count_blocks(const struct chunk *chunk)
{
	return howmany(chunk->count, CODEC_BLOCK);
}

size_t block_wire_bytes(const struct chunk *chunk)
{
	return count_blocks(chunk) * BLOCK_BYTES;
}

/* The input as whole blocks of float32. room takes CHUNK_FLOATS. */
static const float *whole_blocks(const struct chunk *chunk, float *room)
{
	const float *values = widen(chunk, room);
	size_t bytes = chunk->count * sizeof(float);

	if (bytes == block_wire_bytes(chunk))
		return values;
	memmove(room, values, bytes);
	memset(room + chunk->count, 0, block_wire_bytes(chunk) - bytes);
	return room;
}

void block_scan(const struct codec *codec, const struct chunk *chunk, struct weir_scales *scales)
{
	float room[CHUNK_FLOATS];

	scales->nonfinite =
		codec->scan(whole_blocks(chunk, room), count_blocks(chunk), scales->exps);
}

void block_put(const struct codec *codec, const struct chunk *chunk,
	       const struct weir_scales *scales, void *payload)
{
	float room[CHUNK_FLOATS];

	codec->encode(whole_blocks(chunk, room), count_blocks(chunk), scales->exps, chunk->ranks,
		      payload);
}

/* Not through the codec, whose rounding to float32 would be a second one. */
static void get_halves(const struct chunk *chunk, const struct weir_scales *scales,
		       const int32_t *lanes)
{
	double sums[CHUNK_FLOATS];

	for (size_t block = 0; block < count_blocks(chunk); block++) {
		double unit = codec_pow2(-codec_shift(scales->exps[block], chunk->ranks));

		for (size_t i = block * CODEC_BLOCK; i < (block + 1) * CODEC_BLOCK; i += 2) {
			sums[i] = lanes[i] * unit / chunk_divisor(chunk);
			/* A negative low half has borrowed from the high one. */
			sums[i + 1] = ((double)lanes[i + 1] + (lanes[i] < 0)) * unit /
				      chunk_divisor(chunk);
		}
	}
	narrow(chunk, sums);
}

void block_get(const struct codec *codec, const struct chunk *chunk,
	       const struct weir_scales *scales, const void *payload, const __u8 *classes)
{
	float room[CHUNK_FLOATS], *out = chunk->count % CODEC_BLOCK ? room : chunk->out;

	if (chunk->type != WEIR_F32) {
		get_halves(chunk, scales, payload);
	} else {
		codec->decode(payload, count_blocks(chunk), scales->exps, chunk->ranks,
			      chunk_divisor(chunk), out);
		if (out == room)
			memcpy(chunk->out, room, chunk->count * sizeof(float));
	}
	for (size_t i = 0; scales->nonfinite && i < chunk->count; i++)
		if (classes[i])
			put_nonfinite(chunk, i, classes[i] & CLASS_POSITIVE,
				      classes[i] & CLASS_NEGATIVE);
}

void block_put_classes(const struct chunk *chunk, void *payload)
{
	uint16_t(*counts)[2] = payload;
	float room[CHUNK_FLOATS];
	const float *values = widen(chunk, room);

	memset(payload, 0, block_wire_bytes(chunk));
	for (size_t i = 0; i < chunk->count; i++) {
		if (__builtin_isfinite(values[i]))
			continue;
		counts[i][0] = !(values[i] < 0);
		counts[i][1] = !(values[i] > 0);
	}
}

void block_get_classes(const struct chunk *chunk, const void *payload, __u8 *classes)
{
	const uint16_t(*counts)[2] = payload;

	for (size_t i = 0; i < chunk->count; i++)
		classes[i] =
			(counts[i][0] ? CLASS_POSITIVE : 0) | (counts[i][1] ? CLASS_NEGATIVE : 0);
}
