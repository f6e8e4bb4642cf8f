// SPDX-License-Identifier: MIT
/*
 * Times a worker's passes over a vector on one core, a packet's worth at a time, by CPU time. It
 * prints rows for scripts/benchmarks/results.py.
 */
#include <stdio.h>
#include <time.h>

#include "common/packet.h"
#include "common/util.h"
#include "lib/codec/block.h"
#include "lib/codec/element.h"
#include "lib/codec/levels.h"
#include "support/samples.h"
#include "support/vectors.h"

#define PAYLOAD 1408
#define RANKS	8

enum pass {
	TO_WIRE,
	FROM_WIRE,
	CHECK,
};

static const char *const pass_names[] = { "to_wire", "from_wire", "check" };

static struct {
	struct weir_hdr hdr;
	__u8 payload[PAYLOAD];
} packet __attribute__((aligned(WEIR_LINE)));

static double cpu_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return (double)time.tv_sec * NS_PER_S + (double)time.tv_nsec;
}

/* What a long call does to agree a chunk's levels, if they need no repairs. */
static void compress(__u8 *levels, size_t count)
{
	struct level_range ranges[howmany(CHUNK_FLOATS, LEVEL_GROUP)];
	size_t groups = howmany(count, LEVEL_GROUP);

	levels_put_ranges(levels, groups, ranges);
	levels_put_codes(levels, ranges, groups, packet.payload);
	levels_get_codes(levels, ranges, groups, packet.payload);
}

/* Every result is read from the scales and the payload that the last chunk sent left behind. */
static void convert(const struct codec *codec, const struct chunk *chunk, enum pass pass)
{
	static __u8 exps[roundup(CHUNK_FLOATS, LEVEL_GROUP)];
	struct weir_scales *scales = &packet.hdr.meta.scales;
	bool level = chunk->precision == WEIR_PRECISION_LEVEL;
	bool element = level || chunk->precision == WEIR_PRECISION_ELEMENT;

	if (pass == CHECK) {
		packet_seal(&packet.hdr, sizeof(packet));
	} else if (pass == FROM_WIRE && element) {
		element_get(chunk, exps, packet.payload);
	} else if (pass == FROM_WIRE) {
		block_get(codec, chunk, scales, packet.payload, NULL);
	} else if (element) {
		element_scan(chunk, exps);
		if (level)
			compress(exps, chunk->count);
		element_put(chunk, exps, packet.payload);
	} else {
		block_scan(codec, chunk, scales);
		block_put(codec, chunk, scales, packet.payload);
	}
}

static double gb_per_s(struct chunk whole, enum pass pass)
{
	size_t step = PAYLOAD / (whole.short_lanes ? 2 : 4);
	const struct codec *codec = codec_list()[0];
	double samples[SAMPLES];

	for (int i = 0; i < SAMPLES; i++) {
		double start = cpu_ns();

		for (size_t first = 0; first + step <= whole.count; first += step) {
			struct chunk chunk = chunk_part(whole, first, step);

			convert(codec, &chunk, pass);
		}
		samples[i] = (double)(whole.count * types[whole.type].bytes) / (cpu_ns() - start);
	}
	return median_of(samples);
}

static void report(enum weir_type type, enum weir_precision precision, size_t bytes)
{
	const struct vectors vectors = { .size = 1,
					 .count = bytes / types[type].bytes,
					 .type = type };
	struct buffers buffers = vectors_prepare(&vectors, 0, false);
	const struct chunk whole = { .in = buffers.in,
				     .out = buffers.out,
				     .count = vectors.count,
				     .type = type,
				     .op = WEIR_AVG,
				     .ranks = RANKS,
				     .precision = precision,
				     .short_lanes = precision == WEIR_PRECISION_HALF ||
						    (precision == WEIR_PRECISION_LEVEL &&
						     type != WEIR_F32) };

	printf("{\"type\": \"%s\", \"precision\": \"%s\", \"bytes\": %zu", types[type].name,
	       precision_names[precision], bytes);
	for (enum pass pass = TO_WIRE; pass <= CHECK; pass++)
		printf(", \"%s_gb_s\": [%.2f]", pass_names[pass], gb_per_s(whole, pass));
	puts("}");
	vectors_release(&buffers);
}

int main(void)
{
	codec_enter();
	report(WEIR_F32, WEIR_PRECISION_LEVEL, 64 << 20);
	report(WEIR_F32, WEIR_PRECISION_BLOCK, 64 << 20);
	report(WEIR_F32, WEIR_PRECISION_HALF, 64 << 20);
	report(WEIR_F32, WEIR_PRECISION_ELEMENT, 64 << 20);
	report(WEIR_BF16, WEIR_PRECISION_LEVEL, 32 << 20);
	report(WEIR_F16, WEIR_PRECISION_LEVEL, 32 << 20);
	report(WEIR_BF16, WEIR_PRECISION_HALF, 32 << 20);
	report(WEIR_F16, WEIR_PRECISION_HALF, 32 << 20);
	return EXIT_SUCCESS;
}
