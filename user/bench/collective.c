// SPDX-License-Identifier: MIT
#include "bench/collective.h"

#include <limits.h>
#include <math.h>

#include "common/error.h"
#include "common/util.h"

#define ROOT 0
/*
 * An input is a small whole number, which every type holds, so that any difference in a result is
 * an error. It is the sum of a base, which depends on its index, and a step for its rank.
 */
#define BASES 64
/* So many ranks have steps of their own. */
#define DISTINCT_RANKS 64
/* One more base, whose number is zero on every rank. */
#define EMPTY BASES
/* Half precision sums these exactly for so many ranks. With more, each adds at most this error. */
#define EXACT_HALF_RANKS 128
#define HALF_ERROR	 (0x1p-13 * (BASES + 2 * DISTINCT_RANKS))
/* Every input is below 2 to this power. */
#define INPUT_BITS 8

struct bench {
	struct weir_comm *comm;
	const struct collective_trial *trial;
	const struct type *type;
	int rank, size;
	size_t in_count, out_count;
	char *in, *out;
};

/* The finisher of SplitMix64, so that the grains with values fall in no pattern. */
static uint64_t mix_bits(uint64_t bits)
{
	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
	return bits ^ bits >> 31;
}

static unsigned int base_of(const struct collective_trial *trial, size_t index)
{
	if (trial->density < 100 && mix_bits(1 + index / trial->grain) % 100 >= trial->density)
		return EMPTY;
	return (index * 2654435761U >> 8) % BASES;
}

/* Floats get even steps, which makes their average whole. Further ranks all have that average. */
static int64_t number_of(const struct bench *bench, unsigned int base, int rank)
{
	if (base == EMPTY)
		return 0;
	if (rank >= DISTINCT_RANKS)
		return base + DISTINCT_RANKS - 1;
	return base + (int64_t)rank * (bench->type->fraction_bits ? 2 : 1);
}

static uint64_t bits_of(const struct bench *bench, int64_t number)
{
	double value = (double)number;
	uint64_t bits = 0;

	if (!bench->type->fraction_bits)
		return number;
	if (bench->trial->type == WEIR_F64)
		memcpy(&bits, &value, sizeof(bits));
	else
		narrow(&(struct chunk){ .out = &bits, .count = 1, .type = bench->trial->type },
		       &value);
	return bits;
}

static int64_t combine(enum weir_op op, int64_t a, int64_t b)
{
	switch (op) {
	case WEIR_MIN:
		return MIN(a, b);
	case WEIR_MAX:
		return MAX(a, b);
	case WEIR_BAND:
		return a & b;
	case WEIR_BOR:
		return a | b;
	case WEIR_BXOR:
		return a ^ b;
	default:
		return a + b;
	}
}

/* The number as an integer of that type holds it after overflowing. */
static int64_t wrapped(const struct type *type, int64_t number)
{
	unsigned int spare = 64 - 8 * type->bytes;
	uint64_t high = (uint64_t)number << spare;

	return type->is_signed ? (int64_t)high >> spare : (int64_t)(high >> spare);
}

static int64_t reduced(const struct bench *bench, unsigned int base)
{
	int64_t result = number_of(bench, base, 0);

	for (int rank = 1; rank < bench->size; rank++)
		result = combine(bench->trial->op, result, number_of(bench, base, rank));
	if (!bench->type->fraction_bits)
		result = wrapped(bench->type, result);
	return bench->trial->op == WEIR_AVG ? result / bench->size : result;
}

static void fill(const struct bench *bench)
{
	uint64_t bits[BASES + 1];

	for (unsigned int base = 0; base <= EMPTY; base++)
		bits[base] = bits_of(bench, number_of(bench, base, bench->rank));
	for (size_t i = 0; i < bench->in_count; i++)
		memcpy(bench->in + i * bench->type->bytes, &bits[base_of(bench->trial, i)],
		       bench->type->bytes);
}

/* Whether a value that is not exact is within the bound in docs/training/precision.md. */
static bool is_rounded(const struct bench *bench, const void *value, unsigned int base)
{
	const struct collective_trial *trial = bench->trial;
	const struct chunk chunk = { .in = value, .count = 1, .type = trial->type };
	const enum weir_precision precision = comm_precision(bench->comm) ?: WEIR_PRECISION_LEVEL;
	double exact, allowed;
	float room;

	if (!bench->type->fraction_bits || trial->type == WEIR_F64 ||
	    trial->collective > WEIR_COLLECTIVE_REDUCE_SCATTER ||
	    (trial->op != WEIR_SUM && trial->op != WEIR_AVG))
		return false;
	exact = (double)reduced(bench, base);
	allowed = ldexp(exact, -(int)bench->type->fraction_bits);
	if (precision == WEIR_PRECISION_HALF && bench->size > EXACT_HALF_RANKS)
		allowed += HALF_ERROR * (trial->op == WEIR_SUM ? bench->size : 1);
	else if (precision == WEIR_PRECISION_LEVEL && trial->type != WEIR_F32)
		allowed *= 2; /* 16-bit lanes are rounded at each box, and again to the type */
	else
		return false;
	return fabs(*widen(&chunk, &room) - exact) <= allowed;
}

/* An allgather's output has a segment from each rank in turn. The others have one segment. */
static uint64_t count_wrong(const struct bench *bench)
{
	const struct collective_trial *trial = bench->trial;
	size_t first = trial->collective == WEIR_COLLECTIVE_REDUCE_SCATTER ?
			       bench->rank * trial->count :
			       0;
	const char *out = bench->out;
	uint64_t bits[BASES + 1], wrong = 0;

	for (int from = 0; out < bench->out + bench->out_count * bench->type->bytes; from++) {
		for (unsigned int base = 0; base <= EMPTY; base++)
			bits[base] =
				bits_of(bench, trial->collective <= WEIR_COLLECTIVE_REDUCE_SCATTER ?
						       reduced(bench, base) :
						       number_of(bench, base, ROOT + from));
		for (size_t i = 0; i < trial->count; i++, out += bench->type->bytes) {
			unsigned int base = base_of(trial, first + i);

			wrong += memcmp(out, &bits[base], bench->type->bytes) != 0 &&
				 !is_rounded(bench, out, base);
		}
	}
	return wrong;
}

static int call_once(const struct bench *bench)
{
	const struct collective_trial *trial = bench->trial;
	struct weir_comm *comm = bench->comm;

	switch (trial->collective) {
	case WEIR_COLLECTIVE_ALLREDUCE:
		return weir_allreduce(comm, bench->in, bench->out, trial->count, trial->type,
				      trial->op);
	case WEIR_COLLECTIVE_REDUCE:
		return weir_reduce(comm, bench->in, bench->out, trial->count, trial->type,
				   trial->op, ROOT);
	case WEIR_COLLECTIVE_REDUCE_SCATTER:
		return weir_reduce_scatter(comm, bench->in, bench->out, trial->count, trial->type,
					   trial->op);
	case WEIR_COLLECTIVE_ALLGATHER:
		return weir_allgather(comm, bench->in, bench->out, trial->count, trial->type);
	case WEIR_COLLECTIVE_BROADCAST:
		return weir_broadcast(comm, bench->rank == ROOT ? bench->in : bench->out,
				      trial->count, trial->type, ROOT);
	default:
		return weir_barrier(comm);
	}
}

static int repeat(const struct bench *bench, unsigned int times)
{
	int err = 0;

	for (unsigned int i = 0; i < times && !err; i++)
		err = call_once(bench);
	return err;
}

static uint64_t retransmissions(struct weir_comm *comm)
{
	struct weir_stats stats = { .sz = sizeof(stats) };

	weir_comm_stats(comm, &stats);
	return stats.retransmissions;
}

/* In place, each sum multiplies the values by the number of ranks. So many calls keep them finite.
 */
static unsigned int calls_for_one_fill(const struct bench *bench)
{
	const struct type *type = bench->type;
	unsigned int exponent_bits = 8 * type->bytes - 1 - type->fraction_bits;

	if (!bench->trial->in_place || !type->fraction_bits)
		return UINT_MAX;
	return MAX(1, (int)(((1 << (exponent_bits - 1)) - INPUT_BITS) / log2(bench->size + 1)));
}

/* Adds the calls' time to *ns. The barriers keep any rank's filling out of the others' times. */
static int time_calls(const struct bench *bench, unsigned int calls, uint64_t *ns)
{
	uint64_t start;
	int err = 0;

	if (bench->trial->in_place) {
		err = weir_barrier(bench->comm);
		fill(bench);
	}
	err = err ?: weir_barrier(bench->comm);
	start = now_ns();
	err = err ?: repeat(bench, calls);
	*ns += now_ns() - start;
	return err;
}

static int measure(const struct bench *bench, struct collective_score *score)
{
	const struct collective_trial *trial = bench->trial;
	struct weir_comm *comm = bench->comm;
	unsigned int warmups = trial->warmups;
	uint64_t ns = 0, counts[2] = { 0 };
	int err = 0;

	fill(bench);
	/* Only the first call in place has the inputs whose result is known. */
	if (trial->in_place) {
		err = call_once(bench);
		counts[0] = count_wrong(bench);
		warmups -= warmups > 0;
	}
	err = err ?: repeat(bench, warmups);
	if (!trial->in_place)
		memset(bench->out, 0xa5, bench->out_count * bench->type->bytes);

	counts[1] = retransmissions(comm);
	for (unsigned int left = trial->iterations, calls; left && !err; left -= calls) {
		calls = MIN(left, calls_for_one_fill(bench));
		err = time_calls(bench, calls, &ns);
	}
	score->seconds = (double)ns / NS_PER_S / trial->iterations;
	counts[1] = retransmissions(comm) - counts[1];

	/* This also makes all ranks finish timing before any uses the CPU for checking. */
	err = err ?: weir_allreduce(comm, &score->seconds, &score->seconds, 1, WEIR_F64, WEIR_AVG);
	if (!trial->in_place)
		counts[0] = count_wrong(bench);
	err = err ?: weir_allreduce(comm, counts, counts, ARRAY_SIZE(counts), WEIR_U64, WEIR_SUM);
	score->wrong = counts[0];
	score->retransmissions = counts[1];
	return err;
}

int bench_collective(struct weir_comm *comm, const struct collective_trial *trial,
		     struct collective_score *score)
{
	struct bench bench = { .comm = comm,
			       .trial = trial,
			       .type = &types[trial->type],
			       .rank = weir_comm_rank(comm),
			       .size = weir_comm_size(comm),
			       .in_count = trial->count,
			       .out_count = trial->count };
	size_t own_part = bench.rank * trial->count * bench.type->bytes;
	char *memory;
	int err;

	if (trial->collective == WEIR_COLLECTIVE_REDUCE_SCATTER)
		bench.in_count *= bench.size;
	if (trial->collective == WEIR_COLLECTIVE_ALLGATHER)
		bench.out_count *= bench.size;
	if (trial->collective ==
	    (bench.rank == ROOT ? WEIR_COLLECTIVE_BROADCAST : WEIR_COLLECTIVE_REDUCE))
		bench.out_count = 0;
	memory = calloc(trial->in_place ? MAX(bench.in_count, bench.out_count) + 1 :
					  bench.in_count + bench.out_count + 1,
			bench.type->bytes);
	if (!memory)
		return fail(ENOMEM, "no memory for buffers of %zu values", trial->count);
	bench.in = bench.out = memory;
	if (!trial->in_place)
		bench.out += bench.in_count * bench.type->bytes;
	else if (trial->collective == WEIR_COLLECTIVE_REDUCE_SCATTER)
		bench.out += own_part;
	else if (trial->collective == WEIR_COLLECTIVE_ALLGATHER)
		bench.in += own_part;
	err = measure(&bench, score);
	free(memory);
	return err;
}
