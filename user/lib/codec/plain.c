// SPDX-License-Identifier: MIT
#include "lib/codec/plain.h"

#include <string.h>

#include "lib/codec/vectorized.h"
#include "lib/codec/widen.h"

#define INLINE static inline __attribute__((always_inline))

/* Builds the statements for each width, with lane as the unsigned type of that many bytes. */
/* NOLINTBEGIN(bugprone-macro-parentheses): type is a type */
#define WITH_LANE(bytes, type, ...)    \
	if ((bytes) == sizeof(type)) { \
		typedef type lane;     \
		__VA_ARGS__            \
	}
/* NOLINTEND(bugprone-macro-parentheses) */
#define BY_WIDTH(bytes, ...)                            \
	do {                                            \
		WITH_LANE(bytes, uint8_t, __VA_ARGS__)  \
		WITH_LANE(bytes, uint16_t, __VA_ARGS__) \
		WITH_LANE(bytes, uint32_t, __VA_ARGS__) \
		WITH_LANE(bytes, uint64_t, __VA_ARGS__) \
	} while (0)

enum weir_lanes plain_lanes(enum weir_type type, enum weir_op op)
{
	static const enum weir_lanes sums[] = { WEIR_LANES_ADD8, WEIR_LANES_ADD16, WEIR_LANES_ADD32,
						WEIR_LANES_ADD64 };
	static const enum weir_lanes maxima[] = { WEIR_LANES_MAX8, WEIR_LANES_MAX16,
						  WEIR_LANES_MAX32, WEIR_LANES_MAX64 };

	if (op >= WEIR_BAND)
		return op == WEIR_BXOR ? WEIR_LANES_XOR : WEIR_LANES_OR;
	return (op <= WEIR_AVG ? sums : maxima)[__builtin_ctz(types[type].bytes)];
}

static bool compares(const struct chunk *chunk)
{
	return chunk->op == WEIR_MIN || chunk->op == WEIR_MAX;
}

static uint64_t flipped_bits(const struct chunk *chunk)
{
	const struct type *type = &types[chunk->type];

	return (compares(chunk) && type->is_signed ? type_top_bit(type) : 0) ^
	       (chunk->op == WEIR_MIN || chunk->op == WEIR_BAND ? ~0ULL : 0);
}

INLINE void copy_flipped(const struct chunk *chunk, void *restrict to, const void *restrict from)
{
	const size_t bytes = types[chunk->type].bytes, count = chunk->count;
	const uint64_t bits = flipped_bits(chunk);

	if (!bits) {
		memcpy(to, from, count * bytes);
		return;
	}
	BY_WIDTH(bytes, {
		for (size_t i = 0; i < count; i++)
			((lane *)to)[i] = ((const lane *)from)[i] ^ (lane)bits;
	});
}

/* Negative floats order backward. NaN gets the largest key, which no number has. */
INLINE void put_float_keys(const struct chunk *chunk, void *restrict payload)
{
	const struct type *type = &types[chunk->type];

	BY_WIDTH(type->bytes, {
		const lane rest = (lane)-1 >> 1, bits = flipped_bits(chunk);
		const lane infinity = type_infinity(type), *in = chunk->in;

		for (size_t i = 0, count = chunk->count; i < count; i++) {
			lane key = in[i] ^ (in[i] > rest ? rest : 0) ^ bits;

			((lane *)payload)[i] = (lane)(in[i] & rest) > infinity ? (lane)-1 : key;
		}
	});
}

INLINE void get_float_keys(const struct chunk *chunk, const void *restrict payload)
{
	const struct type *type = &types[chunk->type];

	BY_WIDTH(type->bytes, {
		const lane rest = (lane)-1 >> 1, bits = flipped_bits(chunk);
		const lane nan = type_nan(type), *keys = payload;
		lane *out = chunk->out;

		for (size_t i = 0, count = chunk->count; i < count; i++) {
			lane value = keys[i] ^ bits;

			value ^= value > rest ? rest : 0;
			out[i] = keys[i] == (lane)-1 ? nan : value;
		}
	});
}

/* Vectors cannot divide integers. Up to 32 bits, a quotient of doubles has the same whole part. */
INLINE void divide(const struct chunk *chunk)
{
	const struct type *type = &types[chunk->type];
	const unsigned int terms = chunk_terms(chunk);

	BY_WIDTH(type->bytes, {
		const lane sign = type->is_signed ? type_top_bit(type) : 0;
		lane *out = chunk->out;

		for (size_t i = 0, count = chunk->count; i < count; i++) {
			lane size = out[i] & sign ? -out[i] : out[i];

			size = sizeof(lane) < sizeof(double) ? (lane)((double)size / terms) :
							       size / terms;
			out[i] = out[i] & sign ? -size : size;
		}
	});
}

/* Each rank takes its own bits out of their sum, which leaves the other's, and adds the floats. */
INLINE void add_pair(const struct chunk *chunk, const uint16_t *both)
{
	const double factor = 1.0 / chunk_divisor(chunk);
	const size_t count = chunk->count;
	static const uint16_t zeros[CHUNK_FLOATS];
	const uint16_t *own = chunk->absent ? zeros : chunk->in;
	uint16_t others[CHUNK_FLOATS];
	float rooms[2][CHUNK_FLOATS];
	double sums[CHUNK_FLOATS];
	unsigned int nans = 0;

	for (size_t i = 0; i < count; i++)
		others[i] = both[i] - own[i]; /* NOLINT(*NullDereference): a term has an input */
	widen(&(struct chunk){ .in = own, .count = count, .type = chunk->type }, rooms[0]);
	widen(&(struct chunk){ .in = others, .count = count, .type = chunk->type }, rooms[1]);
	for (size_t i = 0; i < count; i++) {
		/* Adding 0 turns -0 into +0. */
		sums[i] = ((double)rooms[0][i] + rooms[1][i] + 0) * factor;
		nans += __builtin_isnan(sums[i]) != 0;
	}
	narrow(chunk, sums);
	for (size_t i = 0; nans && i < count; i++)
		if (__builtin_isnan(sums[i]))
			put_nonfinite(chunk, i, true, true);
}

VECTORIZED(void, plain_put, (chunk, payload), const struct chunk *chunk, void *payload)
{
	chunk_prefetch(chunk, chunk->in);
	if (types[chunk->type].fraction_bits && compares(chunk))
		put_float_keys(chunk, payload);
	else
		copy_flipped(chunk, payload, chunk->in);
}

VECTORIZED(void, plain_get, (chunk, payload), const struct chunk *chunk, const void *payload)
{
	chunk_prefetch(chunk, chunk->out);
	if (chunk->paired) {
		for (size_t first = 0; first < chunk->count; first += CHUNK_FLOATS) {
			const struct chunk part = chunk_part(*chunk, first, CHUNK_FLOATS);

			add_pair(&part, (const uint16_t *)payload + first);
		}
	} else if (types[chunk->type].fraction_bits && compares(chunk)) {
		get_float_keys(chunk, payload);
	} else {
		copy_flipped(chunk, chunk->out, payload);
		if (chunk->op == WEIR_AVG)
			divide(chunk);
	}
}
