// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The program for a NIC that runs XDP itself: it puts each request on a receive queue of its type's
 * group, and changes nothing. It keeps to what the nfp driver compiles: no globals, no stores to
 * maps, few helpers and only 32-bit products.
 */
#include "offload_layout.h"
#include "proto/memcached.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

MAP(weir_hw_listen, HASH, struct weir_endpoint, struct weir_hw_service, WEIR_MAX_SERVICES);
MAP(weir_hw_types, HASH, struct weir_hw_type, struct weir_hw_group, WEIR_HW_MAX_TYPES);
MAP(weir_hw_cells, ARRAY, __u32, __u32, WEIR_HW_CELLS);

/* Keys are counted in this many bytes, which hold the longest one, and estimated beyond. */
#define SAMPLE_BYTES 256

static __always_inline __u32 estimate_keys(struct bytes bytes, const __u32 *words, struct span span)
{
	const char *before_newline = bytes_at(bytes, span.end - 3, 1);
	__u16 length = span.end - span.start;
	__u32 spaces = 0; /* a count in each byte */

#pragma unroll
	for (int i = 0; i < SAMPLE_BYTES / 4; i++) {
		__u32 word;

		if ((void *)(words + i + 1) > bytes.end)
			break;
		word = words[i] ^ 0x20202020;
		spaces += ~(((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word | 0x7f7f7f7f) >> 7;
	}
	spaces = (spaces + (spaces >> 8)) & 0x00ff00ff;
	spaces = (spaces + (spaces >> 16)) & 0xffff;
	if (length > SAMPLE_BYTES)
		return spaces * length / SAMPLE_BYTES;
	/* Some clients put a space after the last key too. */
	return spaces - (spaces && before_newline && *before_newline == ' ');
}

/* Takes all requests of a batch to be as long as the first. */
static __always_inline __u32 binary_get_type(const struct binary_header *header, __u16 length)
{
	__u32 each = sizeof(*header) + (__u16)bpf_ntohl(header->body_length);

	return MEMCACHED_TYPE(MEMCACHED_GET,
			      size_class(length, each * MEMCACHED_KEYS_M, each * MEMCACHED_KEYS_L,
					 each * MEMCACHED_KEYS_XL));
}

static __always_inline __u32 memcached_estimate(struct bytes bytes, const struct frame *frame)
{
	struct span span = { payload_offset(frame) + MEMCACHED_FRAME_LEN, frame->ip_end };
	const __u32 *first_four = bytes_at(bytes, span.start, sizeof(*first_four));
	const struct binary_header *header = (const void *)first_four;
	__u16 length = span.end - span.start;
	enum memcached_command command;

	if (!first_four || length < sizeof(*first_four))
		return MEMCACHED_TYPE(MEMCACHED_OTHER, 0);
	if (header->magic == BINARY_MAGIC) {
		command = binary_command(header->opcode);
		if (command == MEMCACHED_GET && (void *)(header + 1) <= bytes.end)
			return binary_get_type(header, length);
	} else if (is_meta(*first_four)) {
		return meta_type(*first_four >> 8, span);
	} else {
		command = text_command(*first_four);
		if (command == MEMCACHED_GET)
			return get_type(
				keys_among(estimate_keys(bytes, first_four, span), *first_four));
	}
	return sized_type(command, span);
}

static __always_inline bool raw_type(struct bytes bytes, const struct frame *frame,
				     struct weir_field field, __u64 *value)
{
	const __u8 *at = bytes_at(bytes, payload_offset(frame) + field.offset, 1);

	if (!at || field.offset + field.length > frame->shape.payload_len)
		return false;
		/* No break at the field's end: clang 19 makes that the loop's bound, and cannot
		 * unroll. */
#pragma unroll
	for (int i = 0; i < WEIR_MAX_FIELD_LEN; i++)
		if (i < field.length && (void *)(at + i + 1) <= bytes.end)
			*value = *value << 8 | at[i];
	return true;
}

/* Whatever gets no queue here is left to the NIC's usual hash. */
SEC("xdp")
int weir_offload(struct xdp_md *ctx)
{
	const struct weir_hw_service *service;
	const struct weir_hw_group *pinned;
	struct weir_hw_type type = {};
	struct weir_hw_group group;
	struct frame frame = {};
	const __u32 *queue;

	/* Fragments are left alone, so that all of a request's go to one queue. */
	if (!frame_parse(BYTES(ctx), &frame) || frame.fragment)
		return XDP_PASS;
	service = bpf_map_lookup_elem(&weir_hw_listen, &frame.back.local);
	if (!service)
		return XDP_PASS;

	type.service = service->index;
	if (service->protocol == WEIR_PROTOCOL_MEMCACHED)
		type.value = memcached_estimate(BYTES(ctx), &frame);
	else if (!raw_type(BYTES(ctx), &frame, service->type_at, &type.value))
		return XDP_PASS;

	group = service->default_group;
	pinned = bpf_map_lookup_elem(&weir_hw_types, &type);
	if (pinned)
		group = *pinned;
	/* With no store to a map there are no turns to take, so the choice is random. */
	queue = lookup(&weir_hw_cells,
		       group.first_cell + ((bpf_get_prandom_u32() & 0xffff) * group.count >> 16));
	if (queue)
		ctx->rx_queue_index = *queue;
	return XDP_PASS;
}
