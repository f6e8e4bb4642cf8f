// SPDX-License-Identifier: MIT
/*
 * Usage: PEER ALGORITHM float32|bfloat16 MIN_BYTES MAX_BYTES CALLS
 * Times another library's allreduce as "weir bench allreduce -f 4 --json" times Weir's. For each
 * size, rank 0 prints a line of JSON in the same form.
 */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include "bench/peers/peer.h"
#include "common/util.h"

#define FACTOR 4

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
static void fill(void *values, size_t count, enum peer_type type)
{
	for (size_t i = 0; i < count; i++)
		if (type == PEER_F32)
			((float *)values)[i] = (float)(i % 3);
		else
			((uint16_t *)values)[i] = to_bf16((float)(i % 3));
}

static void check(void *values, size_t count, enum peer_type type, int size)
{
	fill(values, count, type);
	peer_allreduce(values, count, type);
	for (size_t i = 0; i < count; i++)
		if ((type == PEER_F32 ?
			     ((float *)values)[i] :
			     from_bf16(((uint16_t *)values)[i])) != (float)(i % 3 * size))
			errx(EXIT_FAILURE, "value %zu of %zu came back wrong", i, count);
}

/* The mean over calls and ranks. The checked call is the warm-up. */
static float time_us(size_t bytes, enum peer_type type, unsigned long calls, int size)
{
	size_t count = bytes / (type == PEER_F32 ? sizeof(float) : sizeof(uint16_t));
	void *values = malloc(bytes);
	uint64_t start;
	float mean;

	if (!values)
		err(EXIT_FAILURE, "cannot allocate %zu bytes", bytes);
	check(values, count, type, size);
	peer_barrier();
	start = now_ns();
	for (unsigned long i = 0; i < calls; i++)
		peer_allreduce(values, count, type);
	mean = (float)(now_ns() - start) / NS_PER_US / (float)calls / (float)size;
	peer_allreduce(&mean, 1, PEER_F32);
	free(values);
	return mean;
}

int main(int argc, char **argv)
{
	struct peer_place place;

	if (argc != 6)
		errx(2, "give an algorithm, a type, two sizes in bytes and a number of calls");
	place = peer_open(argv[1]);
	for (size_t bytes = strtoul(argv[3], NULL, 10);
	     bytes && bytes <= strtoul(argv[4], NULL, 10); bytes *= FACTOR) {
		float us = time_us(bytes, strcmp(argv[2], "bfloat16") ? PEER_F32 : PEER_BF16,
				   strtoul(argv[5], NULL, 10), place.size);

		if (!place.rank)
			printf("{\"sizes\": [{\"bytes\": %zu, \"time_us\": %.1f}]}\n", bytes, us);
	}
	peer_close();
	return EXIT_SUCCESS;
}
