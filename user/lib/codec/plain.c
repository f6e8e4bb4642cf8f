// SPDX-License-Identifier: MIT
#include "lib/codec/plain.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* Gives the function its width as a constant, so that each copy compiles to plain loads. */
#define BY_WIDTH(bytes, function, ...)             \
	((bytes) == 1 ? function(1, __VA_ARGS__) : \
	 (bytes) == 2 ? function(2, __VA_ARGS__) : \
	 (bytes) == 4 ? function(4, __VA_ARGS__) : \
			function(8, __VA_ARGS__))

INLINE uint64_t load(size_t bytes, const void *values, size_t index)
{
	uint64_t value = 0;

	memcpy(&value, values + index * bytes, bytes);
	return value;
}

INLINE void store(size_t bytes, void *values, size_t index, uint64_t value)
{
	memcpy(values + index * bytes, &value, bytes);
}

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

INLINE void flip(size_t bytes, void *to, const void *from, size_t count, uint64_t bits)
{
	for (size_t i = 0; i < count; i++)
		store(bytes, to, i, load(bytes, from, i) ^ bits);
}

/* Negative floats order backward. NaN gets the largest key, which no number has. */
INLINE void put_float_keys(size_t bytes, const struct chunk *chunk, void *payload)
{
	const uint64_t top = 1ULL << (8 * bytes - 1), bits = flipped_bits(chunk);
	const uint64_t infinity = type_infinity(&types[chunk->type]);

	for (size_t i = 0; i < chunk->count; i++) {
		uint64_t value = load(bytes, chunk->in, i);
		uint64_t key = value ^ (value & top ? top - 1 : 0) ^ bits;

		store(bytes, payload, i, (value & ~top) > infinity ? ~0ULL : key);
	}
}

INLINE void get_float_keys(size_t bytes, const struct chunk *chunk, const void *payload)
{
	const uint64_t top = 1ULL << (8 * bytes - 1), bits = flipped_bits(chunk);
	const uint64_t nan = type_nan(&types[chunk->type]);

	for (size_t i = 0; i < chunk->count; i++) {
		uint64_t key = load(bytes, payload, i), value = key ^ bits;

		store(bytes, chunk->out, i,
		      key == (top | (top - 1)) ? nan : value ^ (value & top ? top - 1 : 0));
	}
}

INLINE void divide(size_t bytes, const struct chunk *chunk)
{
	const unsigned int spare = 64 - 8 * bytes;

	for (size_t i = 0; i < chunk->count; i++) {
		uint64_t sum = load(bytes, chunk->out, i);

		store(bytes, chunk->out, i,
		      types[chunk->type].is_signed ?
			      (uint64_t)(((int64_t)(sum << spare) >> spare) / chunk_terms(chunk)) :
			      sum / chunk_terms(chunk));
	}
}

static void copy_flipped(const struct chunk *chunk, void *to, const void *from)
{
	size_t bytes = types[chunk->type].bytes;

	if (flipped_bits(chunk))
		BY_WIDTH(bytes, flip, to, from, chunk->count, flipped_bits(chunk));
	else
		memcpy(to, from, chunk->count * bytes);
}

void plain_put(const struct chunk *chunk, void *payload)
{
	const struct type *type = &types[chunk->type];

	if (type->fraction_bits && compares(chunk))
		BY_WIDTH(type->bytes, put_float_keys, chunk, payload);
	else
		copy_flipped(chunk, payload, chunk->in);
}

void plain_get(const struct chunk *chunk, const void *payload)
{
	const struct type *type = &types[chunk->type];

	if (type->fraction_bits && compares(chunk))
		BY_WIDTH(type->bytes, get_float_keys, chunk, payload);
	else
		copy_flipped(chunk, chunk->out, payload);
	if (chunk->op == WEIR_AVG)
		BY_WIDTH(type->bytes, divide, chunk);
}
