// SPDX-License-Identifier: MIT
#include "lib/chunk.h"

#include <string.h>

#include "common/util.h"

#define BLOCK_BYTES ((size_t)CODEC_BLOCK * VALUE_BYTES)

#define SIGN_BIT      0x80000000U
#define INFINITY_BITS 0x7f800000U
#define QUIET_NAN     0x7fc00000U

#define CLASS_POSITIVE 1
#define CLASS_NEGATIVE 2

_Static_assert(BLOCK_BYTES == WEIR_PAYLOAD_STEP, "payloads hold whole blocks");
_Static_assert(WEIR_MAX_PAYLOAD / BLOCK_BYTES <= sizeof(((struct weir_scales *)0)->exps),
	       "the header has an exponent for each block");

size_t chunk_wire_bytes(const struct chunk *chunk)
{
	return roundup(chunk->count * VALUE_BYTES, BLOCK_BYTES);
}

size_t chunk_put_integers(const struct chunk *chunk, void *payload)
{
	size_t bytes = chunk->count * VALUE_BYTES, length = chunk_wire_bytes(chunk);

	memcpy(payload, chunk->in, bytes);
	memset(payload + bytes, 0, length - bytes);
	return length;
}

void chunk_get_integers(const struct chunk *chunk, const void *payload)
{
	int32_t *out = chunk->out;

	memcpy(out, payload, chunk->count * VALUE_BYTES);
	if (chunk->divisor == 1)
		return;
	for (size_t i = 0; i < chunk->count; i++)
		out[i] /= (int32_t)chunk->divisor;
}

/* Copies the last, partial block into block, and says whether there is one. */
static bool pad_last_block(const struct chunk *chunk, float *block)
{
	size_t rest = chunk->count % CODEC_BLOCK;

	if (!rest)
		return false;
	memset(block, 0, BLOCK_BYTES);
	memcpy(block, (const float *)chunk->in + (chunk->count - rest), rest * VALUE_BYTES);
	return true;
}

void chunk_scan(const struct chunk *chunk, struct weir_scales *scales)
{
	size_t whole = chunk->count / CODEC_BLOCK;
	float last[CODEC_BLOCK];

	scales->nonfinite = chunk->codec->scan(chunk->in, whole, scales->exps);
	if (pad_last_block(chunk, last))
		scales->nonfinite |= chunk->codec->scan(last, 1, scales->exps + whole);
}

void chunk_put_floats(const struct chunk *chunk, const struct weir_scales *scales, void *payload)
{
	size_t whole = chunk->count / CODEC_BLOCK;
	float last[CODEC_BLOCK];

	chunk->codec->encode(chunk->in, whole, scales->exps, chunk->ranks, payload);
	if (pad_last_block(chunk, last))
		chunk->codec->encode(last, 1, scales->exps + whole, chunk->ranks,
				     payload + whole * BLOCK_BYTES);
}

static void put_bits(const struct chunk *chunk, size_t index, uint32_t bits)
{
	memcpy(chunk->out + index * VALUE_BYTES, &bits, sizeof(bits));
}

void chunk_get_floats(const struct chunk *chunk, const struct weir_scales *scales,
		      const void *payload, const __u8 *classes)
{
	static const uint32_t class_bits[] = {
		[CLASS_POSITIVE] = INFINITY_BITS,
		[CLASS_NEGATIVE] = INFINITY_BITS | SIGN_BIT,
		[CLASS_POSITIVE | CLASS_NEGATIVE] = QUIET_NAN,
	};
	size_t whole = chunk->count / CODEC_BLOCK, rest = chunk->count % CODEC_BLOCK;
	float last[CODEC_BLOCK];

	chunk->codec->decode(payload, whole, scales->exps, chunk->ranks, chunk->divisor,
			     chunk->out);
	if (rest) {
		chunk->codec->decode(payload + whole * BLOCK_BYTES, 1, scales->exps + whole,
				     chunk->ranks, chunk->divisor, last);
		memcpy(chunk->out + whole * BLOCK_BYTES, last, rest * VALUE_BYTES);
	}
	if (!scales->nonfinite)
		return;
	for (size_t i = 0; i < chunk->count; i++)
		if (classes[i])
			put_bits(chunk, i, class_bits[classes[i]]);
}

void chunk_put_classes(const struct chunk *chunk, void *payload)
{
	uint16_t(*counts)[2] = payload;

	memset(payload, 0, chunk_wire_bytes(chunk));
	for (size_t i = 0; i < chunk->count; i++) {
		uint32_t bits;

		memcpy(&bits, chunk->in + i * VALUE_BYTES, sizeof(bits));
		if ((bits & INFINITY_BITS) != INFINITY_BITS)
			continue;
		counts[i][0] = bits != (INFINITY_BITS | SIGN_BIT);
		counts[i][1] = bits != INFINITY_BITS;
	}
}

void chunk_get_classes(const struct chunk *chunk, const void *payload, __u8 *classes)
{
	const uint16_t(*counts)[2] = payload;

	for (size_t i = 0; i < chunk->count; i++)
		classes[i] =
			(counts[i][0] ? CLASS_POSITIVE : 0) | (counts[i][1] ? CLASS_NEGATIVE : 0);
}

size_t chunk_put_gathered(const struct chunk *chunk, unsigned int rank, void *payload)
{
	size_t bytes = chunk->count * VALUE_BYTES;
	size_t length = roundup(chunk->ranks * bytes, WEIR_LINE);

	memset(payload, 0, length);
	memcpy(payload + rank * bytes, chunk->in, bytes);
	return length;
}

void chunk_get_gathered(const struct chunk *chunk, const void *payload)
{
	const float *values = payload;
	float *out = chunk->out;

	for (size_t i = 0; i < chunk->count; i++) {
		double sum = values[i];

		for (size_t rank = 1; rank < chunk->ranks; rank++)
			sum += values[rank * chunk->count + i];
		/* Processors differ in which NaN they make. */
		if (__builtin_isnan(sum))
			put_bits(chunk, i, QUIET_NAN);
		else
			out[i] = (float)(sum / chunk->divisor);
	}
}
