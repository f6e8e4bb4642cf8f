/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Numbers that no outsider can predict, unlike those of bpf_get_prandom_u32(). */
#pragma once

#include "net/base.h"

static __always_inline __u64 rotate_left(__u64 word, __u32 count)
{
	return word << (count & 63) | word >> (-count & 63);
}

static __always_inline void sip_round(__u64 v[4])
{
	v[0] += v[1];
	v[2] += v[3];
	v[1] = rotate_left(v[1], 13) ^ v[0];
	v[3] = rotate_left(v[3], 16) ^ v[2];
	v[0] = rotate_left(v[0], 32) + v[3];
	v[2] += v[1];
	v[1] = rotate_left(v[1], 17) ^ v[2];
	v[3] = rotate_left(v[3], 21) ^ v[0];
	v[2] = rotate_left(v[2], 32);
}

static __always_inline void sip_absorb(__u64 v[4], __u64 word)
{
	v[3] ^= word;
	sip_round(v);
	v[0] ^= word;
}

/* SipHash-1-3 of two words, under the service's secret. */
__global __u64 siphash(const struct weir_service *service, __u64 first, __u64 second)
{
	__u64 v[4] = { 0x736f6d6570736575ULL, 0x646f72616e646f6dULL, 0x6c7967656e657261ULL,
		       0x7465646279746573ULL };

	if (!service)
		return 0;
	for (int i = 0; i < 4; i++)
		v[i] ^= service->secret[i % 2];
	sip_absorb(v, first);
	sip_absorb(v, second);
	sip_absorb(v, 16ULL << 56);
	v[2] ^= 0xff;
	for (int i = 0; i < 3; i++)
		sip_round(v);
	return v[0] ^ v[1] ^ v[2] ^ v[3];
}
