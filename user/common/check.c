// SPDX-License-Identifier: MIT
#include "common/check.h"

#ifdef __x86_64__

#include <immintrin.h>

#define AVX2  __attribute__((target("avx2")))
#define LANES 4

typedef __u64 words4 __attribute__((vector_size(32)));

/* Two words of the line, and the same two of the line after the next. */
static inline AVX2 __m256i load_pairs(const weir_word *words)
{
	return _mm256_loadu2_m128i((const void *)(words + 2 * (size_t)WEIR_LINE_WORDS),
				   (const void *)words);
}

/* Takes four lines at a time. Each element of a vector does what weir_check_line() does for one. */
static AVX2 __u64 check_fours(__u64 state, const weir_word *words, size_t fours)
{
	for (; fours; fours--, words += LANES * (size_t)WEIR_LINE_WORDS) {
		words4 sum = { 0 }, sums = { 0 }, skew = { 0 }, digests;

#pragma GCC unroll 4
		for (int i = 0; i < WEIR_LINE_WORDS; i += 2) {
			__m256i even = load_pairs(words + i);
			__m256i odd = load_pairs(words + WEIR_LINE_WORDS + i);
			words4 first = (words4)_mm256_unpacklo_epi64(even, odd);
			words4 second = (words4)_mm256_unpackhi_epi64(even, odd);

			sum += first;
			sums += sum;
			sum += second;
			sums += sum;
			skew ^= first >> i ^ second >> (i + 1);
		}
		digests = WEIR_CHECK_DIGEST(sum, sums, skew);
#pragma GCC unroll 4
		for (int line = 0; line < LANES; line++)
			state = weir_check_step(state, digests[line]);
	}
	return state;
}

#endif

__u32 check_lines(const weir_word *words, size_t lines)
{
	__u64 state = WEIR_CHECK_SEED;
	size_t done = 0;

#ifdef __x86_64__
	if (lines >= LANES && __builtin_cpu_supports("avx2")) {
		state = check_fours(state, words, lines / LANES);
		done = lines - lines % LANES;
	}
#endif
	for (; done < lines; done++)
		state = weir_check_line(state, words + done * WEIR_LINE_WORDS);
	return weir_check_finish(state);
}
