/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Copying a frame's bytes straight to the controller, as records in a ring buffer. This is for what
 * must not meet the firewall. The kernel never saw a reply's request, so it would reject the reply.
 */
#pragma once

#include "layout/slow_path.h"
#include "net/instance.h"

/* Where a CPU builds a record, which is too large for the stack. */
struct weir_packing {
	struct weir_parcel parcel;
	__u8 bytes[WEIR_MAX_PARCEL];
};

MAP(weir_packing, PERCPU_ARRAY, __u32, struct weir_packing, 1);
/* The controller's socket for diverted requests. The kernel takes it out when it is closed. */
MAP(weir_receiver, SOCKMAP, __u32, __u64, 1);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, WEIR_PARCEL_RING_BYTES);
} weir_parcels SEC(".maps");

/* Whether a 'weir serve' is there to take what the fast path cannot handle. */
__global int has_controller(void)
{
	struct bpf_sock *socket = lookup(&weir_receiver, 0);

	if (!socket)
		return false;
	bpf_sk_release(socket);
	return true;
}

/* Returns a new record's header, for the caller to fill in before send_record(). */
static __always_inline struct weir_parcel *start_record(enum weir_parcel_kind kind)
{
	struct weir_packing *packing = lookup(&weir_packing, 0);

	if (!packing)
		return NULL;
	packing->parcel = (struct weir_parcel){ .kind = kind };
	return &packing->parcel;
}

/* Sends the record with that part of the frame. Returns false if the ring has no room. */
__global int send_record(struct xdp_md *ctx, __u32 offset, __u32 length)
{
	struct weir_packing *packing = lookup(&weir_packing, 0);
	__u64 last = length - 1;

	if (!packing || last >= WEIR_MAX_PARCEL)
		return false;
	/* The verifier must see that the length is from 1 to the buffer's size. */
	barrier_var(last);
	last %= WEIR_MAX_PARCEL;
	return !bpf_xdp_load_bytes(ctx, offset, packing->bytes, last + 1) &&
	       !bpf_ringbuf_output(&weir_parcels, packing, sizeof(packing->parcel) + last + 1, 0);
}
