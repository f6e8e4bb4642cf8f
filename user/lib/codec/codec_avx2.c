// SPDX-License-Identifier: MIT
/* The codec in AVX2. */
#include "lib/codec/fixed_point.h"

#ifdef __x86_64__

#include <immintrin.h>

#define LANES 8

static inline FOR_AVX2 __m256i exponent_fields(__m256 values)
{
	return _mm256_castps_si256(values) & _mm256_set1_epi32(F32_EXP_MASK);
}

static inline FOR_AVX2 int32_t largest_lane(__m256i v)
{
	__m128i max = _mm_max_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));

	max = _mm_max_epi32(max, _mm_shuffle_epi32(max, _MM_SHUFFLE(1, 0, 3, 2)));
	max = _mm_max_epi32(max, _mm_shuffle_epi32(max, _MM_SHUFFLE(2, 3, 0, 1)));
	return _mm_cvtsi128_si32(max);
}

/* Adding one to an exponent turns NaN and infinity negative, where a signed maximum skips them. */
static FOR_AVX2 bool avx2_scan(const float *in, size_t blocks, uint8_t *exps)
{
	const __m256i one = _mm256_set1_epi32(F32_EXP_ONE);
	__m256i signs = _mm256_setzero_si256();

	for (size_t b = 0; b < blocks; b++, in += CODEC_BLOCK) {
		__m256i largest = one;

#pragma GCC unroll 4
		for (int i = 0; i < CODEC_BLOCK; i += LANES) {
			__m256i fields = exponent_fields(_mm256_loadu_ps(in + i));
			__m256i raised = _mm256_add_epi32(fields, one);

			largest = _mm256_max_epi32(largest, raised);
			signs |= raised;
		}
		exps[b] = (largest_lane(largest) >> F32_EXP_SHIFT) - 1;
	}
	return _mm256_movemask_ps(_mm256_castsi256_ps(signs));
}

/* 1 in the high half of each pair whose low half is negative, and so borrows from it. */
static inline FOR_AVX2 __m256i borrows(__m256i pairs)
{
	return _mm256_slli_epi64(_mm256_srli_epi32(pairs, 31), 32);
}

static inline FOR_AVX2 __m256i quantize(__m256 values, struct codec_scale scale)
{
	__m256i q = _mm256_cvtps_epi32(values * scale.first * scale.second);

	/* NaN and infinity convert to INT32_MIN, which no finite value reaches. */
	return _mm256_andnot_si256(_mm256_cmpeq_epi32(q, _mm256_set1_epi32(INT32_MIN)), q);
}

static FOR_AVX2 void avx2_encode(const float *in, size_t blocks, const uint8_t *exps,
				 unsigned int ranks, void *wire)
{
	__m256i_u *to = wire;

	for (size_t b = 0; b < blocks; b++, in += CODEC_BLOCK) {
		struct codec_scale scale = codec_scale(exps[b], ranks);

#pragma GCC unroll 4
		for (int i = 0; i < CODEC_BLOCK; i += LANES) {
			__m256i q = quantize(_mm256_loadu_ps(in + i), scale);

			_mm256_storeu_si256(to++, _mm256_sub_epi32(q, borrows(q)));
		}
	}
}

static inline FOR_AVX2 __m128 dequantize(__m128i q, double unit)
{
	return _mm256_cvtpd_ps(_mm256_cvtepi32_pd(q) * unit);
}

static FOR_AVX2 void avx2_decode(const void *wire, size_t blocks, const uint8_t *exps,
				 unsigned int ranks, unsigned int divisor, float *out)
{
	const double reciprocal = 1.0 / divisor;
	const __m256i_u *from = wire;

	for (size_t b = 0; b < blocks; b++, out += CODEC_BLOCK) {
		double unit = codec_unit(exps[b], ranks, reciprocal);

#pragma GCC unroll 4
		for (int i = 0; i < CODEC_BLOCK; i += LANES) {
			__m256i pairs = _mm256_loadu_si256(from++);
			__m256i q = _mm256_add_epi32(pairs, borrows(pairs));

			_mm_storeu_ps(out + i, dequantize(_mm256_castsi256_si128(q), unit));
			_mm_storeu_ps(out + i + 4,
				      dequantize(_mm256_extracti128_si256(q, 1), unit));
		}
	}
}

const struct codec codec_avx2 = {
	.name = "avx2",
	.scan = avx2_scan,
	.encode = avx2_encode,
	.decode = avx2_decode,
};

#endif
