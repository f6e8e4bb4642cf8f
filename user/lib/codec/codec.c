// SPDX-License-Identifier: MIT
/* What the codec needs from the CPU: which implementations run, and a known FP environment. */
#include "lib/codec/codec.h"

#include "lib/codec/vectorized.h"

enum vector_unit vector_unit;

#if defined(__x86_64__)
static __attribute__((constructor)) void find_vector_unit(void)
{
	/* This may run before the compiler's own constructor. */
	__builtin_cpu_init();
	if (__builtin_cpu_supports("avx2"))
		vector_unit = VECTOR_AVX2;
	if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
	    __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512cd"))
		vector_unit = VECTOR_AVX512;
}
#endif

const struct codec *const *codec_list(void)
{
#if defined(__x86_64__)
	static const struct codec *const list[] = { &codec_avx2, &codec_portable, NULL };

	return vector_unit >= VECTOR_AVX2 ? list : list + 1;
#elif defined(__AARCH64EL__)
	static const struct codec *const list[] = { &codec_neon, &codec_portable, NULL };

	return list;
#else
	static const struct codec *const list[] = { &codec_portable, NULL };

	return list;
#endif
}

/* <fenv.h> lives in libm, which programs that link libweir.a should not have to name. */
#if defined(__x86_64__)

#include <xmmintrin.h>

uint64_t codec_enter(void)
{
	uint64_t saved = _mm_getcsr();

	/* Every trap masked. The zero bits mean round to nearest, and subnormals kept. */
	_mm_setcsr(_MM_MASK_MASK);
	return saved;
}

void codec_leave(uint64_t saved)
{
	_mm_setcsr(saved);
}

#elif defined(__aarch64__)

/* The controls (FPCR) and the flags (FPSR) use 32 bits each. */
uint64_t codec_enter(void)
{
	uint64_t controls, flags;

	__asm__ volatile("mrs %0, fpcr" : "=r"(controls));
	__asm__ volatile("mrs %0, fpsr" : "=r"(flags));
	/* Zero means no traps, round to nearest, and subnormals kept. */
	__asm__ volatile("msr fpcr, xzr" : : : "memory");
	return flags << 32 | controls;
}

void codec_leave(uint64_t saved)
{
	__asm__ volatile("msr fpsr, %0" : : "r"(saved >> 32) : "memory");
	__asm__ volatile("msr fpcr, %0" : : "r"(saved & UINT32_MAX) : "memory");
}

#else

#include <fenv.h>

/* An fenv_t need not fit 64 bits, so the outermost one stays here and callers hold the depth. */
static _Thread_local fenv_t callers_env;
static _Thread_local uint64_t depth;

uint64_t codec_enter(void)
{
	if (!depth) {
		fegetenv(&callers_env);
		fesetenv(FE_DFL_ENV);
	}
	return depth++;
}

void codec_leave(uint64_t saved)
{
	depth = saved;
	if (!depth)
		fesetenv(&callers_env);
}

#endif
