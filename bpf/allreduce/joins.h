/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Passing joins to the controller, at a limited rate for each source address, so that one host's
 * flood cannot keep others from joining. Each join moves its address's meter JOIN_COST_NS into the
 * future, and is dropped if that is already a whole burst ahead of the clock.
 */
#pragma once

#include "net/frame.h"
#include "net/instance.h"

MAP(weir_meters, ARRAY, __u32, __u64, WEIR_JOIN_METERS);

#define JOIN_COST_NS 250000ULL
#define JOIN_BURST   256

static __always_inline __u32 meter_of(const struct weir_addr *addr)
{
	const __u32 *words = (const __u32 *)addr->bytes;
	__u64 hash = 0;

#pragma unroll
	for (__u32 i = 0; i < sizeof(addr->bytes) / sizeof(*words); i++)
		hash = (hash + bpf_ntohl(words[i])) * 0x9e3779b97f4a7c15ULL;
	return (hash >> 32) * WEIR_JOIN_METERS >> 32;
}

/* This takes no lock: CPUs that race here only let a few more joins through. */
static __always_inline int pass_join(const struct frame *frame)
{
	__u64 *used_until = lookup(&weir_meters, meter_of(&frame->back.peer.addr));
	__u64 now = bpf_ktime_get_ns();

	if (!used_until)
		return DROP(internal);
	if (*used_until > now + JOIN_BURST * JOIN_COST_NS)
		return DROP(join_rate);
	*used_until = (*used_until > now ? *used_until : now) + JOIN_COST_NS;
	COUNT(joins);
	return XDP_PASS;
}
