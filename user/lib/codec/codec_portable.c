// SPDX-License-Identifier: MIT
/* The codec in plain C: the definition that the vector versions must match. */
#include <endian.h>

#include "lib/codec/fixed_point.h"

static uint32_t exponent_field(float value)
{
	return bits_of_float(value) & F32_EXP_MASK;
}

static bool portable_scan(const float *in, size_t blocks, uint8_t *exps)
{
	bool nonfinite = false;

	for (size_t b = 0; b < blocks; b++, in += CODEC_BLOCK) {
		uint32_t largest = 0;

		for (int i = 0; i < CODEC_BLOCK; i++) {
			uint32_t field = exponent_field(in[i]);

			if (field == F32_EXP_MASK)
				nonfinite = true;
			else if (field > largest)
				largest = field;
		}
		exps[b] = largest >> F32_EXP_SHIFT;
	}
	return nonfinite;
}

static int64_t quantize(float value, double scale)
{
	/* Doubles this large have no fraction, so adding it rounds as rint() does, without libm. */
	const double rounder = 0x1.8p52;

	if (exponent_field(value) == F32_EXP_MASK)
		return 0;
	return (int64_t)(value * scale + rounder) - (int64_t)rounder;
}

/*
 * The middlebox adds 64-bit words. A pair travels as the signed number high * 2^32 + low, so that
 * the sum of such numbers is the pair of sums, whatever carries pass between the halves.
 */
static void store_pair(uint8_t *wire, int64_t low, int64_t high)
{
	uint64_t word = htole64(((uint64_t)high << 32) + (uint64_t)low);

	memcpy(wire, &word, sizeof(word));
}

static void load_pair(const uint8_t *wire, int32_t *low, int32_t *high)
{
	uint64_t word;

	memcpy(&word, wire, sizeof(word));
	word = le64toh(word);
	*low = (int32_t)word;
	*high = (int32_t)((word - (uint64_t)*low) >> 32);
}

static void portable_encode(const float *in, size_t blocks, const uint8_t *exps, unsigned int ranks,
			    void *wire)
{
	uint8_t *to = wire;

	for (size_t b = 0; b < blocks; b++) {
		double scale = codec_pow2(codec_shift(exps[b], ranks));

		for (int i = 0; i < CODEC_BLOCK; i += 2, in += 2, to += sizeof(uint64_t))
			store_pair(to, quantize(in[0], scale), quantize(in[1], scale));
	}
}

static void portable_decode(const void *wire, size_t blocks, const uint8_t *exps,
			    unsigned int ranks, unsigned int divisor, float *out)
{
	const uint8_t *from = wire;

	for (size_t b = 0; b < blocks; b++) {
		double unit = codec_pow2(-codec_shift(exps[b], ranks)) / divisor;

		for (int i = 0; i < CODEC_BLOCK; i += 2, out += 2, from += sizeof(uint64_t)) {
			int32_t low, high;

			load_pair(from, &low, &high);
			out[0] = (float)(low * unit);
			out[1] = (float)(high * unit);
		}
	}
}

const struct codec codec_portable = {
	.name = "portable",
	.scan = portable_scan,
	.encode = portable_encode,
	.decode = portable_decode,
};
