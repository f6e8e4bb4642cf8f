// SPDX-License-Identifier: MIT
#include "lib/codec/block.h"

#include "common/util.h"
#include "lib/codec/combine.h"
#include "lib/codec/fixed_point.h"
#include "lib/codec/half.h"
#include "lib/codec/widen.h"

#define BLOCK_BYTES (CODEC_BLOCK * sizeof(float))

#define CLASS_POSITIVE 1
#define CLASS_NEGATIVE 2

_Static_assert(BLOCK_BYTES == WEIR_PAYLOAD_STEP, "payloads hold whole blocks");

static size_t count_blocks(const struct chunk *chunk)
{
	return howmany(chunk->count, CODEC_BLOCK);
}

static bool is_half(const struct chunk *chunk)
{
	return chunk->precision == WEIR_PRECISION_HALF;
}

enum weir_lanes block_lanes(const struct chunk *chunk)
{
	return chunk->short_lanes ? WEIR_LANES_WIDEN16 : WEIR_LANES_ADD64;
}

size_t block_wire_bytes(const struct chunk *chunk)
{
	return count_blocks(chunk) * BLOCK_BYTES / (chunk->short_lanes ? 2 : 1);
}

/* The input as float32, padded to whole blocks. room must hold CHUNK_FLOATS. */
static const float *whole_blocks(const struct chunk *chunk, float *room)
{
	const float *values = widen(chunk, room);
	size_t bytes = chunk->count * sizeof(float), whole = count_blocks(chunk) * BLOCK_BYTES;

	if (bytes == whole)
		return values;
	memmove(room, values, bytes);
	memset(room + chunk->count, 0, whole - bytes);
	return room;
}

void block_scan(const struct codec *codec, const struct chunk *chunk, struct weir_scales *scales)
{
	float room[CHUNK_FLOATS];

	chunk_prefetch(chunk, chunk->in);
	scales->nonfinite =
		codec->scan(whole_blocks(chunk, room), count_blocks(chunk), scales->exps);
}

void block_put(const struct codec *codec, const struct chunk *chunk,
	       const struct weir_scales *scales, void *payload)
{
	float room[CHUNK_FLOATS];
	const float *values = whole_blocks(chunk, room);
	uint16_t lanes[CHUNK_FLOATS];

	if (!is_half(chunk)) {
		codec->encode(values, count_blocks(chunk), scales->exps, chunk->ranks, payload);
	} else if (chunk->short_lanes) {
		half_encode(values, count_blocks(chunk), scales->exps, payload);
	} else {
		half_encode(values, count_blocks(chunk), scales->exps, lanes);
		half_widen(lanes, count_blocks(chunk) * CODEC_BLOCK, payload);
	}
}

/* For 16-bit results. Going through float32, as the codec does, would round them twice. */
static VECTORIZED(void, decode_to_doubles, (chunk, lanes, exps, sums), const struct chunk *chunk,
		  const int32_t *lanes, const uint8_t *exps, double *sums)
{
	const double divisor = chunk_divisor(chunk);

	for (size_t block = 0; block < count_blocks(chunk); block++) {
		double unit = codec_pow2(-codec_shift(exps[block], chunk->ranks));

		for (size_t i = block * CODEC_BLOCK; i < (block + 1) * CODEC_BLOCK; i += 2) {
			sums[i] = lanes[i] * unit / divisor;
			/* A negative low half has borrowed from the high one. */
			sums[i + 1] = (lanes[i + 1] + (lanes[i] < 0)) * unit / divisor;
		}
	}
}

void block_get(const struct codec *codec, const struct chunk *chunk,
	       const struct weir_scales *scales, const void *payload, const __u8 *classes)
{
	float room[CHUNK_FLOATS], *out = chunk->count % CODEC_BLOCK ? room : chunk->out;
	double sums[CHUNK_FLOATS];

	chunk_prefetch(chunk, chunk->out);
	if (is_half(chunk)) {
		uint16_t lanes[CHUNK_FLOATS];

		if (!chunk->short_lanes)
			narrow_sums(payload, count_blocks(chunk) * CODEC_BLOCK, chunk_terms(chunk),
				    lanes);
		half_decode(chunk, chunk->short_lanes ? payload : lanes, count_blocks(chunk),
			    scales->exps, sums);
		narrow(chunk, sums);
	} else if (chunk->type != WEIR_F32) {
		decode_to_doubles(chunk, payload, scales->exps, sums);
		narrow(chunk, sums);
	} else {
		codec->decode(payload, count_blocks(chunk), scales->exps, chunk->ranks,
			      chunk_divisor(chunk), out);
		if (out == room)
			memcpy(chunk->out, room, chunk->count * sizeof(float));
	}
	keep_average_finite(chunk);
	for (size_t i = 0; scales->nonfinite && i < chunk->count; i++)
		if (classes[i])
			put_nonfinite(chunk, i, classes[i] & CLASS_POSITIVE,
				      classes[i] & CLASS_NEGATIVE);
}

void block_put_classes(const struct chunk *chunk, __u8 *classes)
{
	float room[CHUNK_FLOATS];
	const float *values = widen(chunk, room);

	for (size_t i = 0; i < chunk->count; i++)
		classes[i] = __builtin_isfinite(values[i]) ?
				     0 :
				     (values[i] < 0 ? 0 : CLASS_POSITIVE) |
					     (values[i] > 0 ? 0 : CLASS_NEGATIVE);
}
