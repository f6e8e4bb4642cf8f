// SPDX-License-Identifier: MIT
/* The codec in NEON, which every arm64 CPU has. */
#include "lib/codec/fixed_point.h"

#ifdef __AARCH64EL__

#include <arm_neon.h>

#define LANES 4

static inline uint32x4_t exponent_fields(float32x4_t values)
{
	return vandq_u32(vreinterpretq_u32_f32(values), vdupq_n_u32(F32_EXP_MASK));
}

/* Adding one to an exponent turns NaN and infinity negative, where a signed maximum skips them. */
static bool neon_scan(const float *in, size_t blocks, uint8_t *exps)
{
	const int32x4_t one = vdupq_n_s32(F32_EXP_ONE);
	int32x4_t signs = vdupq_n_s32(0);

	for (size_t b = 0; b < blocks; b++, in += CODEC_BLOCK) {
		int32x4_t largest = one;

#pragma GCC unroll 8
		for (int i = 0; i < CODEC_BLOCK; i += LANES) {
			uint32x4_t fields = exponent_fields(vld1q_f32(in + i));
			int32x4_t raised =
				vreinterpretq_s32_u32(vaddq_u32(fields, vdupq_n_u32(F32_EXP_ONE)));

			largest = vmaxq_s32(largest, raised);
			signs = vorrq_s32(signs, raised);
		}
		exps[b] = (vmaxvq_s32(largest) >> F32_EXP_SHIFT) - 1;
	}
	return vminvq_s32(signs) < 0;
}

/* 1 in the high half of each pair whose low half is negative, and so borrows from it. */
static inline uint32x4_t borrows(uint32x4_t pairs)
{
	return vreinterpretq_u32_u64(
		vshlq_n_u64(vreinterpretq_u64_u32(vshrq_n_u32(pairs, 31)), 32));
}

static inline uint32x4_t quantize(float32x4_t values, struct codec_scale scale)
{
	uint32x4_t finite = vcaltq_f32(values, vdupq_n_f32(__builtin_inff()));
	float32x4_t scaled = vmulq_n_f32(vmulq_n_f32(values, scale.first), scale.second);

	return vandq_u32(vreinterpretq_u32_s32(vcvtnq_s32_f32(scaled)), finite);
}

static void neon_encode(const float *in, size_t blocks, const uint8_t *exps, unsigned int ranks,
			void *wire)
{
	uint8_t *to = wire;

	for (size_t b = 0; b < blocks; b++, in += CODEC_BLOCK) {
		struct codec_scale scale = codec_scale(exps[b], ranks);

#pragma GCC unroll 8
		for (int i = 0; i < CODEC_BLOCK; i += LANES, to += sizeof(uint32x4_t)) {
			uint32x4_t q = quantize(vld1q_f32(in + i), scale);

			vst1q_u8(to, vreinterpretq_u8_u32(vsubq_u32(q, borrows(q))));
		}
	}
}

static inline float32x2_t dequantize(int32x2_t q, double unit)
{
	return vcvt_f32_f64(vmulq_n_f64(vcvtq_f64_s64(vmovl_s32(q)), unit));
}

static void neon_decode(const void *wire, size_t blocks, const uint8_t *exps, unsigned int ranks,
			unsigned int divisor, float *out)
{
	const double reciprocal = 1.0 / divisor;
	const uint8_t *from = wire;

	for (size_t b = 0; b < blocks; b++, out += CODEC_BLOCK) {
		double unit = codec_unit(exps[b], ranks, reciprocal);

#pragma GCC unroll 8
		for (int i = 0; i < CODEC_BLOCK; i += LANES, from += sizeof(uint32x4_t)) {
			uint32x4_t pairs = vreinterpretq_u32_u8(vld1q_u8(from));
			int32x4_t q = vreinterpretq_s32_u32(vaddq_u32(pairs, borrows(pairs)));

			vst1q_f32(out + i, vcombine_f32(dequantize(vget_low_s32(q), unit),
							dequantize(vget_high_s32(q), unit)));
		}
	}
}

const struct codec codec_neon = {
	.name = "neon",
	.scan = neon_scan,
	.encode = neon_encode,
	.decode = neon_decode,
};

#endif
