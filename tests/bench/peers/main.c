// SPDX-License-Identifier: MIT
/*
 * Usage: PEER ALGORITHM float32|bfloat16 MIN_BYTES MAX_BYTES CALLS [COLLECTIVE]
 * Times another library's collective as "weir bench allreduce -f 4 --json" times Weir's. For each
 * size, rank 0 prints a line of JSON in the same form.
 */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include "bench/peers/peer.h"
#include "common/util.h"

#define FACTOR 4

static const char *const collective_names[] = {
	[PEER_ALLREDUCE] = "allreduce",		  [PEER_REDUCE] = "reduce",
	[PEER_REDUCE_SCATTER] = "reduce-scatter", [PEER_ALLGATHER] = "allgather",
	[PEER_BROADCAST] = "broadcast",
};

struct trial {
	struct peer_place place;
	enum peer_collective collective;
	enum peer_type type;
	unsigned long calls;
};

static float from_bf16(uint16_t half)
{
	uint32_t bits = (uint32_t)half << 16;
	float value;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

static uint16_t to_bf16(float value)
{
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
void peer_add_bf16(void *out, const void *a, const void *b, size_t count)
{
	for (size_t i = 0; i < count; i++)
		((uint16_t *)out)[i] = to_bf16(from_bf16(((const uint16_t *)a)[i]) +
					       from_bf16(((const uint16_t *)b)[i]));
}

/* The sums of up to 64 ranks are exact in either type. */
static float input(size_t index, int rank)
{
	return (float)(index % 3 + rank % 2);
}

static float expected(const struct trial *trial, size_t index, size_t segment)
{
	int size = trial->place.size, odd_ranks = size / 2;

	if (trial->collective == PEER_BROADCAST)
		return input(index, 0);
	if (trial->collective == PEER_ALLGATHER)
		return input(index, (int)(index / segment));
	if (trial->collective == PEER_REDUCE_SCATTER)
		index += trial->place.rank * segment;
	return input(index, 0) * (float)size + (float)odd_ranks;
}

static void check(const struct trial *trial, void *values, size_t count)
{
	size_t segment = count / trial->place.size, results = count;
	uint16_t *halves = values;
	float *floats = values;

	for (size_t i = 0; i < count; i++)
		if (trial->type == PEER_F32)
			floats[i] = input(i, trial->place.rank);
		else
			halves[i] = to_bf16(input(i, trial->place.rank));
	peer_call(trial->collective, values, count, trial->type);
	if (trial->collective == PEER_REDUCE_SCATTER)
		results = segment;
	if (trial->collective == PEER_REDUCE && trial->place.rank)
		results = 0;
	for (size_t i = 0; i < results; i++)
		if ((trial->type == PEER_F32 ? floats[i] : from_bf16(halves[i])) !=
		    expected(trial, i, segment))
			errx(EXIT_FAILURE, "value %zu of %zu came back wrong", i, count);
}

/*
 * The mean over calls and ranks. The checked call is the warm-up. A rank may leave a reduce or a
 * broadcast long before the others, so there the time ends with a barrier.
 */
static float time_us(const struct trial *trial, size_t bytes)
{
	size_t count = bytes / (trial->type == PEER_F32 ? sizeof(float) : sizeof(uint16_t));
	void *values = malloc(bytes);
	uint64_t start;
	float mean;

	if (!values)
		err(EXIT_FAILURE, "cannot allocate %zu bytes", bytes);
	check(trial, values, count);
	peer_barrier();
	start = now_ns();
	for (unsigned long i = 0; i < trial->calls; i++)
		peer_call(trial->collective, values, count, trial->type);
	if (trial->collective == PEER_REDUCE || trial->collective == PEER_BROADCAST)
		peer_barrier();
	mean = (float)(now_ns() - start) / NS_PER_US / (float)(trial->calls * trial->place.size);
	peer_call(PEER_ALLREDUCE, &mean, 1, PEER_F32);
	free(values);
	return mean;
}

int main(int argc, char **argv)
{
	struct trial trial = { 0 };

	if (argc != 6 && argc != 7)
		errx(2, "give an algorithm, a type, two sizes in bytes and a number of calls");
	while (argv[6] && strcmp(argv[6], collective_names[trial.collective]) != 0)
		if (++trial.collective == ARRAY_SIZE(collective_names))
			errx(2, "there is no collective '%s'", argv[6]);
	trial.type = strcmp(argv[2], "bfloat16") ? PEER_F32 : PEER_BF16;
	trial.calls = strtoul(argv[5], NULL, 10);
	trial.place = peer_open(argv[1]);
	for (size_t bytes = strtoul(argv[3], NULL, 10);
	     bytes && bytes <= strtoul(argv[4], NULL, 10); bytes *= FACTOR) {
		float us = time_us(&trial, bytes);

		if (!trial.place.rank)
			printf("{\"sizes\": [{\"bytes\": %zu, \"time_us\": %.1f}]}\n", bytes, us);
	}
	peer_close();
	return EXIT_SUCCESS;
}
