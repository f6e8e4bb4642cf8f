/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The weir protocol's header, and keeping a request of several parts on one queue. */
#ifndef WEIR_BPF_RPC_H
#define WEIR_BPF_RPC_H

#include "payload.h"
#include "requests.h"
#include "rpc_wire.h"

struct weir_parts_key {
	struct weir_endpoint client;
	__u32 service;
	__u32 id;
};

/* Where a request's first part went. */
struct weir_parts {
	__u64 sent_ns;
	__u32 queue;
	__u32 ticket;
};

MAP(weir_parts, LRU_HASH, struct weir_parts_key, struct weir_parts, 16384);

static __always_inline struct weir_parts_key parts_key(const struct weir_errand *errand)
{
	return (struct weir_parts_key){ errand->request.client.peer, errand->service,
					errand->request.client_id };
}

__global int remember_parts(const struct weir_errand *errand)
{
	struct weir_parts_key key;

	if (!errand)
		return 0;
	key = parts_key(errand);
	return (int)bpf_map_update_elem(
		&weir_parts, &key,
		&(struct weir_parts){ errand->now, errand->queue, errand->request.ticket },
		BPF_ANY);
}

/* Gives the errand the queue and ticket of an earlier part of its request, if there was one. */
__global int recall_parts(struct weir_errand *errand)
{
	const struct weir_parts *known;
	struct weir_parts_key key;

	if (!errand)
		return false;
	key = parts_key(errand);
	known = bpf_map_lookup_elem(&weir_parts, &key);
	if (!known || errand->now >= known->sent_ns + WEIR_REPLY_TIMEOUT_NS)
		return false;
	errand->queue = known->queue;
	errand->request.ticket = known->ticket;
	errand->request.cost_ns = 0;
	return true;
}

static __always_inline struct weir_rpc_hdr *rpc_header(struct xdp_md *ctx,
						       const struct frame *frame)
{
	struct weir_rpc_hdr *hdr = bytes_at(BYTES(ctx), payload_offset(frame), sizeof(*hdr));

	if (!hdr || frame->shape.payload_len < sizeof(*hdr) || hdr->magic != WEIR_RPC_MAGIC)
		return NULL;
	return hdr;
}

/* Sets a field of up to four bytes, whatever it held. */
__global int set_field(struct xdp_md *ctx, struct frame *frame, __u32 offset, __u32 length,
		       __u32 value)
{
	const struct weir_field field = { offset, length };
	__u64 old;

	return frame && read_field(ctx, frame, field, &old) &&
	       replace_field(ctx, frame, field, old, value);
}

#define RPC_SET(ctx, frame, first, length, value) \
	set_field(ctx, frame, offsetof(struct weir_rpc_hdr, first), length, value)

#endif
