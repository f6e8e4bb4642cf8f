/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reading and changing numbers in a UDP payload, with the UDP checksum kept right. */
#pragma once

#include "proto/proto.h"

#define SUM_PIECE 64
/* Enough for the largest frame that drivers take. */
#define MAX_SUM_PIECES (16384 / SUM_PIECE)

/* How much of the payload from offset on makes a piece. */
static __always_inline __u64 piece_length(__u32 offset, __u32 end)
{
	__u64 last = end - offset - 1;

	if (last >= SUM_PIECE)
		last = SUM_PIECE - 1;
	/* The verifier must see that the length is from 1 to the buffer's size. */
	barrier_var(last);
	return last % SUM_PIECE + 1;
}

/* Sums the payload's piece at offset. It is copied first, since it may be in a later buffer. */
__global int sum_piece(struct xdp_md *ctx, __u32 offset, __u32 end)
{
	__u32 words[SUM_PIECE / 4] = {};
	__u64 sum = 0;

	if (bpf_xdp_load_bytes(ctx, offset, words, piece_length(offset, end)))
		return 0;
#pragma unroll
	for (int i = 0; i < SUM_PIECE / 4; i++)
		sum += words[i];
	return sum_fold(sum);
}

/*
 * Finds the payload's share of the UDP checksum, which must be known before a field is changed.
 * Normally that is derived from the checksum itself, so a damaged packet still looks damaged to its
 * receiver. But a virtual device leaves only the pseudo-header's sum there, for hardware to finish
 * that the packet never meets. Then the payload is summed here.
 */
__global int find_payload_sum(struct xdp_md *ctx, struct frame *frame)
{
	__u32 offset, sum = 0;

	if (!frame)
		return 0;
	frame->shape.checksummed = frame->udp_check != 0;
	if (frame->udp_check != pseudo_header_sum(&frame->shape, &frame->back)) {
		frame->shape.payload_sum =
			(__u16)~frame->udp_check + (__u16)~headers_sum(&frame->shape, &frame->back);
		return 0;
	}
	offset = payload_offset(frame);
	for (int i = 0; i < MAX_SUM_PIECES && offset < frame->ip_end; i++, offset += SUM_PIECE)
		sum += sum_piece(ctx, offset, frame->ip_end);
	frame->shape.payload_sum = sum;
	/* A batch that generic mode sees unsplit can be longer still. */
	if (offset < frame->ip_end)
		frame->shape.checksummed = false;
	return 0;
}

/* Zeroes the payload's next piece from offset on. Returns false if it cannot. */
__global int clear_piece(struct xdp_md *ctx, __u32 offset, __u32 end)
{
	__u32 zeros[SUM_PIECE / 4] = {};

	return !bpf_xdp_store_bytes(ctx, offset, zeros, piece_length(offset, end));
}

/*
 * Ends the payload after length bytes, and finds its sum anew. The XDP program may not resize a
 * frame, so the rest stays as padding, and is zeroed. Returns false if it cannot.
 */
__global int cut_payload(struct xdp_md *ctx, struct frame *frame, __u32 length)
{
	__u32 end, offset;
	__be16 *ip_length;
	struct udphdr *udp;

	if (!frame)
		return false;
	end = offset = payload_offset(frame) + length;
	/* weir_resume cuts its own frame short, and the controller makes the headers. */
	if (frame->resumed) {
		frame->ip_end = end;
		frame->shape.payload_len = length;
		return true;
	}
#pragma clang loop unroll(disable)
	for (int i = 0; i < MAX_SUM_PIECES && offset < frame->ip_end; i++, offset += SUM_PIECE)
		if (!clear_piece(ctx, offset, frame->ip_end))
			return false;
	udp = bytes_at(BYTES(ctx), frame->shape.udp, sizeof(*udp));
	ip_length = bytes_at(BYTES(ctx),
			     frame->shape.ip + (frame->shape.ipv6 ?
							offsetof(struct ipv6hdr, payload_len) :
							offsetof(struct iphdr, tot_len)),
			     sizeof(*ip_length));
	if (!udp || !ip_length || offset < frame->ip_end)
		return false;
	*ip_length = bpf_htons(bpf_ntohs(*ip_length) - (frame->ip_end - end));
	frame->ip_end = end;
	frame->shape.payload_len = length;
	udp->len = udp_length(&frame->shape);
	/* Pretending that the checksum is unfinished makes find_payload_sum() add up the bytes. */
	frame->udp_check = pseudo_header_sum(&frame->shape, &frame->back);
	return !find_payload_sum(ctx, frame);
}

/* The field's length, in a form whose bounds the verifier can see. */
static __always_inline __u64 field_length(struct weir_field field)
{
	__u64 last = field.length - 1;

	barrier_var(last);
	return last % WEIR_MAX_FIELD_LEN + 1;
}

static __always_inline __u64 field_value(struct weir_field field, __be64 bytes)
{
	return bpf_be64_to_cpu(bytes) >> (64 - 8 * field_length(field));
}

static __always_inline bool read_field(struct xdp_md *ctx, const struct frame *frame,
				       struct weir_field field, __u64 *value)
{
	__be64 bytes = 0;

	if (field.offset + field.length > frame->shape.payload_len ||
	    bpf_xdp_load_bytes(ctx, payload_offset(frame) + field.offset, &bytes,
			       field_length(field)))
		return false;
	*value = field_value(field, bytes);
	return true;
}

/* The same for TC, where the payload may be in pages. */
static __always_inline bool read_skb_field(struct __sk_buff *skb, const struct frame *frame,
					   struct weir_field field, __u64 *value)
{
	__be64 bytes = 0;

	if (bpf_skb_load_bytes(skb, payload_offset(frame) + field.offset, &bytes,
			       field_length(field)))
		return false;
	*value = field_value(field, bytes);
	return true;
}

static __always_inline __be64 field_bytes(struct weir_field field, __u64 value)
{
	return bpf_cpu_to_be64(value << (64 - 8 * field_length(field)));
}

/* Changes a field that read_field() found to hold old. Needs find_payload_sum() first. */
static __always_inline bool replace_field(struct xdp_md *ctx, struct frame *frame,
					  struct weir_field field, __u64 old, __u64 new)
{
	__be64 bytes = field_bytes(field, new);
	__u16 change = sum_fold(sum_fold(bytes) + (__u16)~sum_fold(field_bytes(field, old)));

	frame->shape.payload_sum += field.offset & 1 ? __builtin_bswap16(change) : change;
	return !bpf_xdp_store_bytes(ctx, payload_offset(frame) + field.offset, &bytes,
				    field_length(field));
}
