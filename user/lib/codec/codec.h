/* SPDX-License-Identifier: MIT */
/*
 * float32 to and from the fixed point that the middlebox adds. docs/training/precision.md has the
 * arithmetic. Every implementation gives the same bits as the portable one.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Values that share an exponent. Fixed, so that results do not depend on the packet size. */
#define CODEC_BLOCK 32

/* All three work on whole blocks. No pointer need be aligned beyond its type. */
struct codec {
	const char *name;
	/*
	 * Stores each block's largest biased exponent among its finite values, and says whether
	 * any value was NaN or infinite.
	 */
	bool (*scan)(const float *in, size_t blocks, uint8_t *exps);
	/* exps must be at least what scan() gave. NaN and infinity become 0. */
	void (*encode)(const float *in, size_t blocks, const uint8_t *exps, unsigned int ranks,
		       void *wire);
	/* wire is the 64-bit sum of the ranks' encodings. The result is divided by divisor. */
	void (*decode)(const void *wire, size_t blocks, const uint8_t *exps, unsigned int ranks,
		       unsigned int divisor, float *out);
};

extern const struct codec codec_portable;
extern const struct codec codec_avx2; /* x86-64 only */
extern const struct codec codec_neon; /* little-endian arm64 only */

/* What this CPU can run: the fastest first, the portable one last, then NULL. */
const struct codec *const *codec_list(void);

/*
 * A caller's rounding mode, flush-to-zero or traps would change the bits, so conversions run
 * between these two. codec_enter() returns what codec_leave() restores.
 */
uint64_t codec_enter(void);
void codec_leave(uint64_t saved);
