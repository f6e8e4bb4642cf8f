/* SPDX-License-Identifier: MIT */
/* Building a function's plain loops for several widths of vector, and choosing among them. */
#pragma once

enum vector_unit {
	VECTOR_BASELINE, /* what every CPU of the architecture has */
	VECTOR_AVX2,
	VECTOR_AVX512,
};

/* The widest that this CPU has. All give the same bits, which a test checks by lowering this. */
extern enum vector_unit vector_unit;

#ifdef __x86_64__

#define FOR_AVX2   __attribute__((target("avx2")))
#define FOR_AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512cd")))

/*
 * Begins the definition of a function that is built for each vector unit. Its parameters are given
 * twice: by name in brackets, and then declared. The compiler's target_clones would be shorter, but
 * its choice cannot be changed by a test, and fails with clang 14 and with ThreadSanitizer.
 */
/* NOLINTBEGIN(bugprone-macro-parentheses): names has its own */
#define VECTORIZED(type, name, names, ...)                                           \
	type name(__VA_ARGS__);                                                      \
	static inline __attribute__((always_inline)) type name##_loops(__VA_ARGS__); \
	VECTOR_VERSION(, type, name, baseline, names, __VA_ARGS__)                   \
	VECTOR_VERSION(FOR_AVX2, type, name, avx2, names, __VA_ARGS__)               \
	VECTOR_VERSION(FOR_AVX512, type, name, avx512, names, __VA_ARGS__)           \
	type name(__VA_ARGS__)                                                       \
	{                                                                            \
		return vector_unit == VECTOR_AVX512 ? name##_avx512 names :          \
		       vector_unit == VECTOR_AVX2   ? name##_avx2 names :            \
						      name##_baseline names;           \
	}                                                                            \
	static inline type name##_loops(__VA_ARGS__)

#define VECTOR_VERSION(target, type, name, unit, names, ...)                    \
	static target __attribute__((noinline)) type name##_##unit(__VA_ARGS__) \
	{                                                                       \
		return name##_loops names;                                      \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

#else

#define VECTORIZED(type, name, names, ...) type name(__VA_ARGS__)

#endif
