// SPDX-License-Identifier: MIT
/* Every conversion gives the same bits with each vector unit that this CPU has. */
#include "common/util.h"
#include "lib/codec/block.h"
#include "lib/codec/combine.h"
#include "lib/codec/element.h"
#include "lib/codec/levels.h"
#include "lib/codec/plain.h"
#include "lib/codec/vectorized.h"
#include "support/test.h"
#include "support/vectors.h"

#define GROUPS 3
#define MOST   ((size_t)GROUPS * LEVEL_GROUP)
#define BYTES  (MOST * sizeof(double))

struct round {
	struct weir_hdr hdr;
	__u8 payload[BYTES];
};

/* All that is made of two ranks' inputs. What a conversion does not write stays zero. */
struct outputs {
	struct round rounds[2];
	struct weir_scales scales[2];
	uint64_t out[MOST];
	uint16_t exps[2][MOST];
	struct level_range ranges[GROUPS];
	uint8_t codes[MOST / CODES_PER_BYTE], classes[MOST];
};

static uint64_t inputs[2][MOST];

static uint64_t draw(uint64_t limit)
{
	static uint64_t state;

	return vectors_mix(++state) % limit;
}

/* Floats lie in a random span of exponents. Some trials have many zeros, and some a few NaNs. */
static void fill(const struct type *type)
{
	const uint64_t fraction = (1ULL << type->fraction_bits) - 1;
	const uint64_t last = type_infinity(type) >> type->fraction_bits;
	const uint64_t top = draw(3) ? draw(last) : draw(2) ? last - 1 : draw(MIN(last, 50));
	const uint64_t spread = 1 + draw(draw(2) ? MIN(top + 1, 12) : top + 1);
	const bool has_zeros = draw(2), has_nonfinite = !draw(4);

	for (size_t i = 0; i < 2 * MOST; i++) {
		uint64_t bits = draw(UINT64_MAX);
		uint64_t exponent = has_nonfinite && !draw(200) ? last : top - draw(spread);

		if (type->fraction_bits)
			bits = (bits & type_top_bit(type)) | exponent << type->fraction_bits |
			       (bits & fraction) >> (draw(2) ? 0 : draw(64));
		if (has_zeros && draw(2))
			bits &= type_top_bit(type);
		memcpy((char *)inputs[i / MOST] + i % MOST * type->bytes, &bits, type->bytes);
	}
}

static struct chunk random_chunk(void)
{
	static const unsigned int sizes[] = { 2, 3, 4, 7, 8, 9, 32, 100, 128, 1024, 65535 };
	static const enum weir_type floats[] = { WEIR_F32, WEIR_BF16, WEIR_F16, WEIR_F64 };
	static const enum weir_precision precisions[] = { WEIR_PRECISION_LEVEL,
							  WEIR_PRECISION_ELEMENT,
							  WEIR_PRECISION_BLOCK,
							  WEIR_PRECISION_HALF };
	struct chunk chunk = { .count = draw(4) ? MOST - 16 * draw(8) : 1 + draw(MOST),
			       .type = draw(4) ? floats[draw(4)] : draw(TYPE_COUNT),
			       .op = draw(4) ? draw(WEIR_AVG + 1) : WEIR_MIN + draw(2),
			       .ranks = sizes[draw(ARRAY_SIZE(sizes))] };

	if (!types[chunk.type].fraction_bits || chunk.op > WEIR_AVG)
		return chunk;
	chunk.paired = chunk.ranks == 2 && types[chunk.type].bytes == sizeof(uint16_t);
	if (chunk.paired)
		return chunk;
	chunk.precision =
		chunk.type == WEIR_F64 ? WEIR_PRECISION_ELEMENT : precisions[draw(2) * draw(4)];
	chunk.short_lanes = (chunk.precision == WEIR_PRECISION_HALF && draw(2)) ||
			    (chunk.precision == WEIR_PRECISION_LEVEL && chunk.type != WEIR_F32);
	/* Only two or three terms are added, and short lanes must know that. */
	chunk.absent = chunk.short_lanes ? chunk.ranks - 2 - (chunk.ranks > 2 && draw(2)) : 0;
	return chunk;
}

/* If there are more than two terms, rank 1's packet is added twice. */
static void *add_up(struct outputs *got, const struct chunk *chunk, enum weir_lanes lanes,
		    size_t bytes)
{
	struct combiner combiner;

	got->rounds[0].hdr = got->rounds[1].hdr = (struct weir_hdr){ .lanes = lanes, .terms = 1 };
	combiner_start(&combiner, &got->rounds[0].hdr, bytes);
	for (unsigned int term = 1; term < MIN(chunk_terms(chunk), 3); term++)
		combiner_add(&combiner, &got->rounds[1].hdr);
	combiner_finish(&combiner);
	return got->rounds[0].payload;
}

static void convert_elements(struct chunk ranks[2], struct outputs *got)
{
	uint8_t *levels = (uint8_t *)got->exps[1];

	for (int rank = 0; rank < 2; rank++)
		element_scan(&ranks[rank], got->exps[rank]);
	if (ranks->type != WEIR_F64)
		levels_raise((uint8_t *)got->exps[0], levels, ranks->count);
	for (size_t i = 0; ranks->type == WEIR_F64 && i < ranks->count; i++)
		got->exps[0][i] = MAX(got->exps[0][i], got->exps[1][i]);
	for (int rank = 0; rank < 2; rank++)
		element_put(&ranks[rank], got->exps[0], got->rounds[rank].payload);
	element_get(ranks, got->exps[0],
		    add_up(got, ranks, element_lanes(ranks), element_wire_bytes(ranks)));
	levels_put_ranges(levels, GROUPS, got->ranges);
	levels_put_codes(levels, got->ranges, GROUPS, got->codes);
	levels_get_codes(levels, got->ranges, GROUPS, got->codes);
}

static void convert_blocks(struct chunk ranks[2], struct outputs *got)
{
	const struct codec *codec = codec_list()[0];

	for (int rank = 0; rank < 2; rank++)
		block_scan(codec, &ranks[rank], &got->scales[rank]);
	levels_raise((uint8_t *)got->scales, (uint8_t *)&got->scales[1], sizeof(*got->scales));
	block_put_classes(ranks, got->classes);
	for (int rank = 0; rank < 2; rank++)
		block_put(codec, &ranks[rank], got->scales, got->rounds[rank].payload);
	block_get(codec, ranks, got->scales,
		  add_up(got, ranks, block_lanes(ranks), block_wire_bytes(ranks)), got->classes);
}

static void convert(struct chunk chunk, struct outputs *got)
{
	struct chunk ranks[2] = { chunk, chunk };

	memset(got, 0, sizeof(*got));
	ranks[0].in = inputs[0];
	ranks[1].in = inputs[1];
	ranks[0].out = got->out;
	if (chunk.precision == WEIR_PRECISION_BLOCK || chunk.precision == WEIR_PRECISION_HALF) {
		convert_blocks(ranks, got);
	} else if (chunk.precision) {
		convert_elements(ranks, got);
	} else {
		for (int rank = 0; rank < 2; rank++)
			plain_put(&ranks[rank], got->rounds[rank].payload);
		plain_get(ranks, add_up(got, ranks, plain_lanes(chunk.type, chunk.op), BYTES));
	}
}

TEST(every_vector_unit_gives_the_baselines_bits)
{
	const enum vector_unit widest = vector_unit;
	static struct outputs want, got;

	for (int trial = 0; trial < 20000; trial++) {
		const struct chunk chunk = random_chunk();

		fill(&types[chunk.type]);
		vector_unit = VECTOR_BASELINE;
		convert(chunk, &want);
		while (vector_unit < widest) {
			vector_unit++;
			convert(chunk, &got);
			if (memcmp((char *)&got, (char *)&want, sizeof(got)) != 0)
				fail_msg(
					"unit %d differs in trial %d: the %s of %s in %s precision, %u ranks",
					vector_unit, trial, op_names[chunk.op],
					types[chunk.type].name, precision_names[chunk.precision],
					chunk.ranks);
		}
	}
}

TEST_MAIN()
