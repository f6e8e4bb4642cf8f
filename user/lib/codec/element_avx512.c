// SPDX-License-Identifier: MIT
/*
 * element.c's usual cases in AVX-512, which can read an exponent or scale by a power of two in one
 * instruction. Compilers use neither, and the plain loops need doubles and several passes instead.
 */
#include "lib/codec/grid.h"

#ifdef __x86_64__

#include <immintrin.h>

#define INLINE	    static inline FOR_AVX512 __attribute__((always_inline))
#define LANES	    16
#define LANES	    16
#define HIGH_HALVES 0xaaaa
/* With a unit of at least 2^-110, no average of up to 2^16 terms is subnormal. */
#define MOST_SHIFT 110

/* Gives the function the chunk's type as a constant. 16-bit floats must have short lanes. */
#define BY_TYPE(function, chunk, ...)                                           \
	((chunk)->count % LANES	    ? false :                                   \
	 (chunk)->type == WEIR_F32  ? function(WEIR_F32, chunk, __VA_ARGS__) :  \
	 !(chunk)->short_lanes	    ? false :                                   \
	 (chunk)->type == WEIR_BF16 ? function(WEIR_BF16, chunk, __VA_ARGS__) : \
				      function(WEIR_F16, chunk, __VA_ARGS__))

INLINE __m512i all(int32_t value)
{
	return _mm512_set1_epi32(value);
}

INLINE __m512i load_bytes(const uint8_t *bytes)
{
	return _mm512_cvtepu8_epi32(_mm_loadu_epi8(bytes));
}

INLINE __m512i load_shorts(const void *shorts, size_t i)
{
	return _mm512_cvtepu16_epi32(_mm256_loadu_epi16((const uint16_t *)shorts + i));
}

INLINE void store_shorts(void *shorts, size_t i, __m512i values)
{
	_mm256_storeu_epi16((uint16_t *)shorts + i, _mm512_cvtepi32_epi16(values));
}

/* As chunk_prefetch(), but spread over the loop, so that waiting overlaps with arithmetic. */
INLINE void prefetch(enum weir_type type, const char *values, size_t i)
{
	__builtin_prefetch(values + i * (type == WEIR_F32 ? 4 : 2) + PREFETCH_AHEAD);
}

INLINE __m512 load_values(enum weir_type type, const void *in, size_t i)
{
	if (type == WEIR_F32)
		return _mm512_loadu_ps((const float *)in + i);
	if (type == WEIR_F16)
		return _mm512_cvtph_ps(_mm256_loadu_epi16((const uint16_t *)in + i));
	return _mm512_castsi512_ps(_mm512_slli_epi32(load_shorts(in, i), 16));
}

/* Rounds to the nearest, with ties to even. No value is NaN. */
INLINE void store_values(enum weir_type type, void *out, size_t i, __m512 values)
{
	const __m512i bits = _mm512_castps_si512(values);
	const __m512i half = _mm512_add_epi32(_mm512_srli_epi32(bits, 16) & all(1), all(0x7fff));

	if (type == WEIR_F32)
		_mm512_storeu_ps((float *)out + i, values);
	else if (type == WEIR_F16)
		_mm256_storeu_epi16((uint16_t *)out + i,
				    _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
	else
		store_shorts(out, i, _mm512_srli_epi32(_mm512_add_epi32(bits, half), 16));
}

/* -1 in the high half of each pair whose low half is negative, and so borrows from it. */
INLINE __m512i borrows(__m512i pairs)
{
	return _mm512_mul_epi32(pairs, all(1));
}

/* Whether all bytes are from least up to below last. Unless zero_is_low, 0 passes too. */
INLINE bool are_usual(const uint8_t *exps, size_t count, uint8_t last, uint8_t least,
		      bool zero_is_low)
{
	__m512i highest = all(0), lowest = all(-1);

	for (size_t i = 0; i < count; i += sizeof(__m512i)) {
		__mmask64 mask = count - i >= sizeof(__m512i) ? ~0ULL : (1ULL << (count - i)) - 1;
		__m512i bytes = _mm512_maskz_loadu_epi8(mask, exps + i);

		__builtin_prefetch(exps + i + PREFETCH_AHEAD / sizeof(float));
		highest = _mm512_max_epu8(highest, bytes);
		if (least)
			lowest = _mm512_mask_min_epu8(
				lowest, zero_is_low ? mask : _mm512_test_epi8_mask(bytes, bytes),
				lowest, bytes);
	}
	return !(_mm512_cmpge_epu8_mask(highest, _mm512_set1_epi8((char)last)) |
		 _mm512_cmplt_epu8_mask(lowest, _mm512_set1_epi8((char)least)));
}

/* Multiplies each value by 2^(slope * exp + origin), where the exponent 0 counts as 1. */
INLINE __m512 scaled(__m512 values, __m512i exps, int slope, int origin)
{
	const __m512 at_least_one = _mm512_cvtepi32_ps(_mm512_max_epi32(exps, all(1)));

	return _mm512_scalef_ps(values, _mm512_fmadd_ps(at_least_one, _mm512_set1_ps((float)slope),
							_mm512_set1_ps((float)origin)));
}

INLINE bool scan(enum weir_type type, const struct chunk *chunk, uint8_t *exps)
{
	const struct grid grid = grid_of(chunk);
	const __m512 slope = _mm512_set1_ps(1 / (float)grid.step);
	/* Half an exponent is added, so that the slope's rounding never decides a level. */
	const __m512 origin = slope * ((float)(F32_BIAS - grid.offset + grid.step) - 0.5F);
	const char *in = chunk->in;
	__m512i highest = all(0);

	for (size_t i = 0, count = chunk->count; i < count; i += LANES) {
		/* This is minus infinity for zero. The minimum turns NaN into its second operand.
		 */
		__m512 exponents = _mm512_min_ps(_mm512_getexp_ps(load_values(type, in, i)),
						 _mm512_set1_ps(F32_NONFINITE - F32_BIAS));
		__m512i levels = _mm512_cvttps_epi32(_mm512_fmadd_ps(exponents, slope, origin));

		prefetch(type, in, i);
		_mm_storeu_epi8(exps + i, _mm512_cvtepi32_epi8(_mm512_max_epi32(levels, all(0))));
		highest = _mm512_max_epi32(highest, levels);
	}
	return type == WEIR_F32 || !_mm512_cmpge_epi32_mask(highest, all(grid.nonfinite));
}

INLINE bool put(enum weir_type type, const struct chunk *chunk, const uint8_t *exps, void *payload)
{
	const struct grid grid = grid_of(chunk);
	const int origin = shift_origin(chunk) - grid.offset;
	const __m512i bias = all(has_floating_lanes(chunk) ? 0 : SHORT_BIAS);
	const void *in = chunk->in;

	if (!are_usual(exps, chunk->count, grid.nonfinite, 0, false))
		return false;
	for (size_t i = 0, count = chunk->count; i < count; i += LANES) {
		__m512i agreed = load_bytes(exps + i);
		__m512i lanes = _mm512_cvtps_epi32(
			scaled(load_values(type, in, i), agreed, -grid.step, origin));

		prefetch(type, in, i);
		if (type == WEIR_F32)
			_mm512_storeu_epi32(
				(int32_t *)payload + i,
				_mm512_mask_add_epi32(lanes, HIGH_HALVES, lanes, borrows(lanes)));
		else
			store_shorts(payload, i,
				     _mm512_maskz_add_epi32(_mm512_test_epi32_mask(agreed, agreed),
							    lanes, bias));
	}
	return true;
}

INLINE __m512i load_sums(enum weir_type type, const void *payload, size_t i, __m512i agreed,
			 unsigned int terms, bool floating)
{
	__m512i lanes;

	if (type == WEIR_F32) {
		lanes = _mm512_loadu_epi32((const int32_t *)payload + i);
		return _mm512_mask_sub_epi32(lanes, HIGH_HALVES, lanes, borrows(lanes));
	}
	if (floating)
		return _mm512_cvtps_epi32(load_values(WEIR_F16, payload, i) * 0x1p24F);
	lanes = _mm512_sllv_epi32(load_shorts(payload, i), all(narrowing_of(terms)));
	return _mm512_maskz_sub_epi32(_mm512_test_epi32_mask(agreed, agreed), lanes,
				      all((int32_t)(terms * SHORT_BIAS)));
}

/* Each product is a double, which is then rounded to a float. */
INLINE __m512 times(__m512i sums, double factor)
{
	const __m512d low = _mm512_cvtepi32_pd(_mm512_castsi512_si256(sums)) * factor;
	const __m512d high = _mm512_cvtepi32_pd(_mm512_extracti32x8_epi32(sums, 1)) * factor;

	return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)),
				  _mm512_cvtpd_ps(high), 1);
}

/*
 * A sum is rounded to a float before it is scaled. That gives the same bits unless the result is a
 * subnormal that needs rounding, which only an average can be.
 */
INLINE bool get(enum weir_type type, const struct chunk *chunk, const uint8_t *exps,
		const void *payload)
{
	const struct grid grid = grid_of(chunk);
	const unsigned int terms = chunk_terms(chunk), divisor = chunk_divisor(chunk);
	const bool only_shifts = powerof2(divisor), floating = has_floating_lanes(chunk);
	const int origin = shift_origin(chunk) - grid.offset;
	const int halvings = only_shifts ? __builtin_ctz(divisor) : 0;
	const bool is_level = chunk->precision == WEIR_PRECISION_LEVEL;
	const int least = divisor > 1 ? MAX(origin - MOST_SHIFT, 0) / grid.step + 1 : 0;
	void *out = chunk->out;

	if ((!only_shifts && !is_level) ||
	    !are_usual(exps, chunk->count, grid.nonfinite, least, !is_level))
		return false;
	for (size_t i = 0, count = chunk->count; i < count; i += LANES) {
		__m512i agreed = load_bytes(exps + i);
		__m512i sums = load_sums(type, payload, i, agreed, terms, floating);
		__m512 values = only_shifts ? _mm512_cvtepi32_ps(sums) : times(sums, 1.0 / divisor);

		prefetch(type, out, i);
		store_values(type, out, i, scaled(values, agreed, grid.step, -origin - halvings));
	}
	return true;
}

FOR_AVX512 bool element_scan_avx512(const struct chunk *chunk, uint8_t *exps)
{
	return BY_TYPE(scan, chunk, exps);
}

FOR_AVX512 bool element_put_avx512(const struct chunk *chunk, const uint8_t *exps, void *payload)
{
	return BY_TYPE(put, chunk, exps, payload);
}

FOR_AVX512 bool element_get_avx512(const struct chunk *chunk, const uint8_t *exps,
				   const void *payload)
{
	return BY_TYPE(get, chunk, exps, payload);
}

#endif
