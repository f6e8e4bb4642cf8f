// SPDX-License-Identifier: MIT
#include "support/vectors.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/util.h"

#define BLOCK	    32
#define SMALL_BYTES 1024
#define UNWRITTEN   0xa5

static const struct format {
	int bits, fraction;
	bool is_signed;
} formats[VECTOR_TYPES] = {
	[WEIR_I8] = { 8, 0, true },    [WEIR_U8] = { 8, 0, false },   [WEIR_I16] = { 16, 0, true },
	[WEIR_U16] = { 16, 0, false }, [WEIR_I32] = { 32, 0, true },  [WEIR_U32] = { 32, 0, false },
	[WEIR_I64] = { 64, 0, true },  [WEIR_U64] = { 64, 0, false }, [WEIR_F16] = { 16, 10, true },
	[WEIR_BF16] = { 16, 7, true }, [WEIR_F32] = { 32, 23, true }, [WEIR_F64] = { 64, 52, true },
};

uint64_t vectors_mix(uint64_t value)
{
	value = (value ^ value >> 31) * 0xd6e8feb86659fd93ULL + 1;
	value = (value ^ value >> 29) * 0xa0761d6478bd642fULL;
	return value ^ value >> 32;
}

size_t vectors_width(enum weir_type type)
{
	return formats[type].bits / 8;
}

bool vectors_are_floats(enum weir_type type)
{
	return formats[type].fraction;
}

bool vectors_are_summed(const struct vectors *vectors)
{
	return vectors->collective == WEIR_COLLECTIVE_ALLREDUCE && vectors->op <= WEIR_AVG;
}

bool vectors_have_levels(const struct vectors *vectors)
{
	return vectors->collective <= WEIR_COLLECTIVE_REDUCE_SCATTER && vectors->op <= WEIR_AVG &&
	       vectors_are_floats(vectors->type) && vectors->type != WEIR_F64 &&
	       (vectors->precision == WEIR_PRECISION_DEFAULT ||
		vectors->precision == WEIR_PRECISION_LEVEL);
}

bool vectors_have_short_lanes(const struct vectors *vectors)
{
	size_t values = vectors->count * vectors->size *
			(vectors->collective == WEIR_COLLECTIVE_REDUCE_SCATTER ? vectors->size : 1);

	return vectors_have_levels(vectors) && vectors->type != WEIR_F32 && vectors->size != 2 &&
	       2 * values > SMALL_BYTES;
}

static uint64_t draw(uint64_t *random, uint64_t limit)
{
	return vectors_mix(++*random) % limit;
}

static size_t draw_count(uint64_t *random, const struct vectors *call, size_t most)
{
	switch (draw(random, 16)) {
	case 0:
		return draw(random, 2);
	case 1:
	case 2:
		return SMALL_BYTES / vectors_width(call->type) / call->size + draw(random, 3) - 1;
	case 3:
		return BLOCK * draw(random, MIN(most / BLOCK, 64) + 1);
	default:
		return 1 + draw(random, (most >> draw(random, 5)) + 1);
	}
}

struct vectors vectors_draw(uint64_t seed, unsigned int size, size_t most)
{
	struct vectors call = { .seed = seed, .size = size, .collective = WEIR_COLLECTIVE_BARRIER };
	uint64_t random = vectors_mix(seed);

	if (!draw(&random, 24))
		return call;
	call.collective = draw(&random, 3) ? draw(&random, WEIR_COLLECTIVE_BARRIER) : 0;
	call.pattern = draw(&random, PATTERN_COUNT);
	call.type = draw(&random, 2) ? draw(&random, VECTOR_TYPES) : WEIR_F16 + draw(&random, 3);
	call.type = draw(&random, 6) ? call.type : WEIR_F32;
	call.precision = draw(&random, WEIR_PRECISION_LEVEL + 1);
	if (call.collective <= WEIR_COLLECTIVE_REDUCE_SCATTER)
		call.op = draw(&random, 2)		? draw(&random, WEIR_AVG + 1) :
			  vectors_are_floats(call.type) ? draw(&random, WEIR_MAX + 1) :
							  draw(&random, WEIR_BXOR + 1);
	if (call.collective == WEIR_COLLECTIVE_REDUCE ||
	    call.collective == WEIR_COLLECTIVE_BROADCAST)
		call.root = draw(&random, size);
	call.count = draw_count(&random, &call, most);
	if (call.collective == WEIR_COLLECTIVE_REDUCE_SCATTER ||
	    call.collective == WEIR_COLLECTIVE_ALLGATHER)
		call.count = howmany(call.count, size);
	if (!draw(&random, 4))
		call.sparsity = 1 + draw(&random, 1ULL << draw(&random, 9));
	return call;
}

static uint64_t low_bits(int count)
{
	return ~0ULL >> (64 - count);
}

/* The exponent of NaN and infinity. */
static int top_exponent(const struct format *format)
{
	return (int)low_bits(format->bits - 1 - format->fraction);
}

/* Whether a value is left zero. Some stretches are long, so that whole packets are zero too. */
static bool is_hole(const struct vectors *vectors, unsigned int rank, size_t index)
{
	size_t block = index / BLOCK;

	if (rank < 64 && (vectors->absent >> rank & 1))
		return true;
	return vectors->sparsity &&
	       (vectors_mix(vectors->seed + block) % vectors->sparsity ||
		vectors_mix(vectors->seed + block / 400 * 977 + rank) % 3 == 0);
}

static unsigned int terms(const struct vectors *vectors)
{
	return MAX(vectors->size - __builtin_popcountll(vectors->absent), 1);
}

/* Each stretch of elements has its own spread, from none up to twice what levels' codes cover. */
static int scattered_exponent(const struct vectors *vectors, size_t index, int top)
{
	uint64_t stretch = vectors_mix(~vectors->seed + index / 700);

	return (int)(stretch % (top + 7)) -
	       (int)(vectors_mix(stretch + index) % (1 + (stretch >> 32) % 56));
}

static uint64_t bits_at(const struct vectors *vectors, unsigned int rank, size_t index)
{
	const struct format *format = &formats[vectors->type];
	uint64_t random = vectors_mix(vectors->seed * 0x10001 + index * 64 + rank);
	uint64_t choice = vectors_mix(random), sign = random & 1ULL << (format->bits - 1);
	int top = top_exponent(format), exponent = top / 2 - 7;

	if (is_hole(vectors, rank, index))
		return format->fraction && index / BLOCK % 5 == 0 ? sign : 0;
	if (!format->fraction)
		return random & low_bits(format->bits);
	if (vectors->pattern == PATTERN_SCATTERED)
		exponent = scattered_exponent(vectors, index, top);
	else if (vectors->pattern != PATTERN_GRADIENT)
		exponent = (int)(vectors_mix(~vectors->seed + index / BLOCK) % (top + 7));
	/* Some stretches are all finite, so that a slot switches between the two paths. */
	if (vectors->pattern == PATTERN_NONFINITE && index / 1000 % 3 != 1 &&
	    (choice >> 8) % (4ULL * vectors->size) == 0)
		return sign | (uint64_t)top << format->fraction |
		       (choice & 1 ? 1 + (choice >> 58) : 0);
	exponent = MIN(MAX(exponent - (int)(choice & 7), 0), top - 1);
	return sign | (uint64_t)exponent << format->fraction |
	       (random & low_bits(format->fraction));
}

static long double as_real(const struct format *format, uint64_t bits)
{
	int top = top_exponent(format), exponent = (int)(bits >> format->fraction) & top;
	uint64_t fraction = bits & low_bits(format->fraction);
	union {
		uint64_t bits;
		double value;
	} power = { (uint64_t)(MAX(exponent, 1) - top / 2 + DBL_MAX_EXP - 1)
		    << (DBL_MANT_DIG - 1) };
	double size = (double)(fraction | (uint64_t)(exponent > 0) << format->fraction) /
		      (double)(1ULL << format->fraction) * power.value;

	if (exponent == top)
		size = fraction ? NAN : INFINITY;
	return bits >> (format->bits - 1) ? -size : size;
}

static size_t segments(const struct vectors *vectors, enum weir_collective collective)
{
	return vectors->collective == collective ? vectors->size : 1;
}

static void *allocate(size_t bytes)
{
	void *memory = malloc(bytes ?: 1);

	if (!memory)
		abort();
	return memset(memory, UNWRITTEN, bytes);
}

struct buffers vectors_prepare(const struct vectors *vectors, unsigned int rank, bool in_place)
{
	size_t width = vectors_width(vectors->type), part = vectors->count * width;
	size_t in_bytes = part * segments(vectors, WEIR_COLLECTIVE_REDUCE_SCATTER);
	struct buffers buffers = { .out_bytes =
					   part * segments(vectors, WEIR_COLLECTIVE_ALLGATHER) };

	if (in_place || vectors->collective == WEIR_COLLECTIVE_BROADCAST) {
		buffers.owned[0] = allocate(MAX(in_bytes, buffers.out_bytes));
		buffers.in = buffers.owned[0] + (in_bytes < buffers.out_bytes ? rank * part : 0);
		buffers.out = buffers.owned[0] + (in_bytes > buffers.out_bytes ? rank * part : 0);
	} else {
		buffers.in = buffers.owned[0] = allocate(in_bytes);
		buffers.out = buffers.owned[1] = allocate(buffers.out_bytes);
	}
	for (size_t i = 0; i < in_bytes / width; i++)
		memcpy(buffers.in + i * width, &(uint64_t){ bits_at(vectors, rank, i) }, width);
	if (vectors->collective == WEIR_COLLECTIVE_REDUCE && rank != vectors->root)
		buffers.out_bytes = 0;
	return buffers;
}

void vectors_release(struct buffers *buffers)
{
	free(buffers->owned[0]);
	free(buffers->owned[1]);
}

static __int128 as_integer(const struct format *format, uint64_t bits)
{
	bits &= low_bits(format->bits);
	return format->is_signed && bits >> (format->bits - 1) ?
		       bits - ((__int128)1 << format->bits) :
		       bits;
}

static bool check_integer(const struct vectors *vectors, size_t index, uint64_t result)
{
	const struct format *format = &formats[vectors->type];
	__int128 exact = as_integer(format, bits_at(vectors, 0, index));

	for (unsigned int rank = 1; rank < vectors->size; rank++) {
		__int128 value = as_integer(format, bits_at(vectors, rank, index));
		const __int128 outcomes[] = {
			[WEIR_SUM] = exact + value,	[WEIR_AVG] = exact + value,
			[WEIR_MIN] = MIN(exact, value), [WEIR_MAX] = MAX(exact, value),
			[WEIR_BAND] = exact & value,	[WEIR_BOR] = exact | value,
			[WEIR_BXOR] = exact ^ value,
		};

		exact = as_integer(format, outcomes[vectors->op]);
	}
	return as_integer(format, result) == exact / (vectors->op == WEIR_AVG ? terms(vectors) : 1);
}

static long double real_at(const struct vectors *vectors, unsigned int rank, size_t index)
{
	return as_real(&formats[vectors->type], bits_at(vectors, rank, index));
}

static bool check_extreme(const struct vectors *vectors, size_t index, long double result)
{
	long double exact = real_at(vectors, 0, index);

	for (unsigned int rank = 0; rank < vectors->size; rank++) {
		long double value = real_at(vectors, rank, index);

		if (isnan(value))
			return isnan(result);
		if (value == exact ? !signbit(value) == (vectors->op == WEIR_MAX) :
				     (value > exact) == (vectors->op == WEIR_MAX))
			exact = value;
	}
	return result == exact && !signbit(result) == !signbit(exact);
}

static long double largest_finite(const struct vectors *vectors, size_t first, size_t count)
{
	long double largest = 0;

	for (size_t i = first; i < first + count; i++) {
		for (unsigned int rank = 0; rank < vectors->size; rank++) {
			long double value = fabsl(real_at(vectors, rank, i));

			if (isfinite(value) && value > largest)
				largest = value;
		}
	}
	return largest;
}

static size_t block_of(const struct vectors *vectors)
{
	size_t bytes = vectors->count * vectors_width(vectors->type) * vectors->size *
		       segments(vectors, WEIR_COLLECTIVE_REDUCE_SCATTER);

	if (bytes <= SMALL_BYTES || vectors->type == WEIR_F64)
		return 1;
	return vectors->precision == WEIR_PRECISION_BLOCK ||
			       vectors->precision == WEIR_PRECISION_HALF ?
		       BLOCK :
		       1;
}

/*
 * Applies the bounds of docs/training/precision.md. The error of the long doubles that it computes
 * in is an eighth of the tightest bound.
 */
static bool check_sum(const struct vectors *vectors, size_t index, long double largest,
		      long double result)
{
	const struct format *format = &formats[vectors->type];
	long double n = vectors->size, divisor = vectors->op == WEIR_AVG ? terms(vectors) : 1,
		    exact = 0, bound;
	uint64_t infinity = (uint64_t)top_exponent(format) << format->fraction;
	/* A 16-bit result is rounded just once. */
	long double ulps = format->bits == 16 ? 0.5L : 1;

	for (unsigned int rank = 0; rank < vectors->size; rank++)
		exact += real_at(vectors, rank, index);
	exact /= divisor;
	/* An average in floating lanes is rounded twice, and float16 has no digits to spare. */
	if (vectors_have_short_lanes(vectors) && vectors->type == WEIR_F16 && n > 8 && divisor > 1)
		ulps = 1;
	if (!isfinite(exact))
		return isnan(exact) ? isnan(result) : result == exact;
	if (vectors->precision == WEIR_PRECISION_HALF && block_of(vectors) > 1)
		bound = (2 + vectors->partial_sums) * n * 0x1p-14L * fmaxl(largest, 0x1p-126L);
	else if (vectors_have_short_lanes(vectors))
		bound = (1 + vectors->partial_sums) * (n - 1) * largest /
			(2ULL << format->fraction);
	else if (vectors_have_levels(vectors))
		bound = n * n * 0x1p-24L * largest;
	else
		bound = n * n * (format->bits == 64 ? 0x1p-61L : 0x1p-29L) * largest;
	bound = bound / divisor +
		ulps * (fabsl(exact) / (1ULL << format->fraction) + as_real(format, 1));
	if (isinf(result))
		return (result > 0) == (exact > 0) &&
		       fabsl(exact) + bound > as_real(format, infinity - 1);
	return fabsl(result - exact) <= bound;
}

/* largest is kept from one element to the next. */
static bool check_element(const struct vectors *vectors, unsigned int rank, size_t i, uint64_t bits,
			  long double *largest)
{
	size_t first =
		vectors->collective == WEIR_COLLECTIVE_REDUCE_SCATTER ? rank * vectors->count : 0;
	size_t block = block_of(vectors);

	if (vectors->collective == WEIR_COLLECTIVE_BROADCAST)
		return bits == bits_at(vectors, vectors->root, i);
	if (vectors->collective == WEIR_COLLECTIVE_ALLGATHER)
		return bits == bits_at(vectors, i / vectors->count, i % vectors->count);
	if (!vectors_are_floats(vectors->type))
		return check_integer(vectors, first + i, bits);
	if (vectors->op > WEIR_AVG)
		return check_extreme(vectors, first + i, as_real(&formats[vectors->type], bits));
	if (i % block == 0)
		*largest = largest_finite(vectors, first + i, MIN(block, vectors->count - i));
	return check_sum(vectors, first + i, *largest, as_real(&formats[vectors->type], bits));
}

static bool is_untouched(const struct vectors *vectors, unsigned int rank,
			 const struct buffers *buffers)
{
	struct buffers fresh = vectors_prepare(vectors, rank, buffers->in == buffers->out);
	bool same = !memcmp(fresh.out, buffers->out, vectors->count * vectors_width(vectors->type));

	vectors_release(&fresh);
	if (!same)
		fprintf(stderr, "rank %u gets no result, but its buffer has changed\n", rank);
	return same;
}

bool vectors_check(const struct vectors *vectors, unsigned int rank, const struct buffers *buffers)
{
	size_t width = vectors_width(vectors->type);
	long double largest = 0;

	for (size_t i = 0; i < buffers->out_bytes / width; i++) {
		uint64_t bits = 0;

		memcpy(&bits, buffers->out + i * width, width);
		if (check_element(vectors, rank, i, bits, &largest))
			continue;
		fprintf(stderr,
			"value %zu of %zu is wrong: %#llx (collective %d, type %d, op %d, precision %d)\n",
			i, vectors->count, (unsigned long long)bits, vectors->collective,
			vectors->type, vectors->op, vectors->precision);
		return false;
	}
	return buffers->out_bytes || is_untouched(vectors, rank, buffers);
}

uint64_t vectors_hash(const void *bytes, size_t length)
{
	uint64_t hash = length;

	for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
		uint64_t word = 0;

		memcpy(&word, bytes + at, MIN(sizeof(word), length - at));
		hash = (hash ^ word) * 0x100000001b3ULL + (hash >> 40);
	}
	return hash;
}
