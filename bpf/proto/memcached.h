/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finding the type of a memcached request, in the text, meta or binary protocol. */
#pragma once

#include "memcached_types.h"
#include "proto/memcached_lines.h"

#define BINARY_MAGIC	   0x80
#define BINARY_REPLY_MAGIC 0x81
/* As many as fit 2 KB. A longer batch is taken for a write. */
#define MAX_BINARY_REQUESTS 86
struct binary_header {
	__u8 magic;
	__u8 opcode;
	__u8 unused[6];
	__be32 body_length;
	__u8 rest[12];
};

static __always_inline int size_class(__u32 size, __u32 m, __u32 l, __u32 xl)
{
	return size >= xl ? 3 : size >= l ? 2 : size >= m;
}

static __always_inline int get_type(__u32 keys)
{
	return MEMCACHED_TYPE(MEMCACHED_GET, size_class(keys, MEMCACHED_KEYS_M, MEMCACHED_KEYS_L,
							MEMCACHED_KEYS_XL));
}

static __always_inline int sized_type(enum memcached_command command, struct span span)
{
	return MEMCACHED_TYPE(command, size_class(span.end - span.start, MEMCACHED_BYTES_M,
						  MEMCACHED_BYTES_L, MEMCACHED_BYTES_XL));
}

static __always_inline enum memcached_command text_command(__u32 first_four)
{
	switch (first_four) {
	case TEXT4('g', 'e', 't', ' '):
	case TEXT4('g', 'e', 't', 's'):
	case TEXT4('g', 'a', 't', ' '):
	case TEXT4('g', 'a', 't', 's'):
		return MEMCACHED_GET;
	case TEXT4('s', 'e', 't', ' '):
	case TEXT4('a', 'd', 'd', ' '):
	case TEXT4('c', 'a', 's', ' '):
	case TEXT4('r', 'e', 'p', 'l'):
		return MEMCACHED_SET;
	case TEXT4('a', 'p', 'p', 'e'):
	case TEXT4('p', 'r', 'e', 'p'):
		return MEMCACHED_APPEND;
	case TEXT4('d', 'e', 'l', 'e'):
		return MEMCACHED_DELETE;
	case TEXT4('i', 'n', 'c', 'r'):
	case TEXT4('d', 'e', 'c', 'r'):
		return MEMCACHED_INCR;
	case TEXT4('t', 'o', 'u', 'c'):
		return MEMCACHED_TOUCH;
	case TEXT4('s', 't', 'a', 't'):
		return MEMCACHED_STATS;
	case TEXT4('f', 'l', 'u', 's'):
		return MEMCACHED_FLUSH;
	default:
		return MEMCACHED_OTHER;
	}
}

/* A meta multi-get is a run of quiet gets, closed by the command mn, which is always answered. */
static __always_inline bool ends_in_mn(struct xdp_md *ctx, struct span span)
{
	const __u64 mn = '\n' | (__u64)TEXT4('m', 'n', '\r', '\n') << 8;
	__u64 last = 0;

	/* The end may be in a later buffer of a jumbo frame, which only this helper reaches. */
	bpf_xdp_load_bytes(ctx, span.end - sizeof(last), &last, sizeof(last));
	return last >> 24 == mn;
}

static __always_inline bool is_meta(__u32 first_four)
{
	return (first_four & 0xff00ff) == TEXT4('m', 0, ' ', 0);
}

/* How many of a retrieval's arguments are keys: the first of gat and gats is a time. */
static __always_inline __u32 keys_among(__u32 words, __u32 first_four)
{
	return words - ((__u8)(first_four >> 8) == 'a' && words);
}

static __always_inline int meta_type(__u8 letter, struct span span)
{
	switch (letter) {
	case 'g':
		return get_type(1);
	case 's':
		return sized_type(MEMCACHED_SET, span);
	case 'd':
		return sized_type(MEMCACHED_DELETE, span);
	case 'a':
		return sized_type(MEMCACHED_INCR, span);
	default:
		return sized_type(MEMCACHED_OTHER, span);
	}
}

static __always_inline int meta_batch_type(struct xdp_md *ctx, __u8 letter, struct span span)
{
	bool closed = ends_in_mn(ctx, span);
	int type = meta_type(letter, span);

	if (letter == 'g')
		type = get_type(1 + count_words(ctx, span.start, span.end, '\n') % MORE_LINES -
				closed);
	return !closed && has_quiet_flag(ctx, span.start, span.end) ? type | TYPE_QUIET : type;
}

/* The TYPE_ flags of any text command but a get. Whatever is not surely a read is a write. */
__global int text_traits(struct xdp_md *ctx, __u32 first_four, __u32 start, __u32 end)
{
	enum memcached_command command = text_command(first_four);
	bool has_data = command == MEMCACHED_SET || command == MEMCACHED_APPEND ||
			(first_four & 0xffffff) == TEXT4('m', 's', ' ', 0);
	int several = count_lines(ctx, start, end) > 1 + has_data ? TYPE_SEVERAL : 0, found;

	if ((first_four & 0xffffff) == TEXT4('m', 'g', ' ', 0)) {
		found = scan_meta_gets(ctx, start, end);
		return several | (found & META_CHANGES ? TYPE_WRITES : 0) |
		       (found & META_ASKS_CAS ? TYPE_READS_CAS : 0);
	}
	if (several)
		return TYPE_SEVERAL | TYPE_WRITES;
	switch (first_four) {
	case TEXT4('s', 't', 'a', 't'):
	case TEXT4('v', 'e', 'r', 's'):
	case TEXT4('m', 'n', '\r', '\n'):
		return 0;
	default:
		return TYPE_WRITES;
	}
}

/* One pass over the keys gives the type and the flags. gat and gats write: they set an expiry. */
static __always_inline int text_get_type(struct xdp_md *ctx, __u32 first_four, struct span span)
{
	__u32 words = count_words(ctx, span.start, span.end, ' ');
	int type = get_type(keys_among(words % MORE_LINES, first_four));

	if (words & MORE_LINES)
		return type | TYPE_SEVERAL | TYPE_WRITES;
	if (first_four == TEXT4('g', 'e', 't', ' '))
		return type;
	return type | (first_four == TEXT4('g', 'e', 't', 's') ? TYPE_READS_CAS : TYPE_WRITES);
}

static __always_inline int text_type(struct xdp_md *ctx, __u32 first_four, struct span span)
{
	enum memcached_command command = text_command(first_four);
	int type;

	if (command == MEMCACHED_GET)
		return text_get_type(ctx, first_four, span);
	if (is_meta(first_four))
		type = meta_batch_type(ctx, first_four >> 8, span);
	else
		type = sized_type(command, span) |
		       (has_noreply(ctx, span.start, span.end) ? TYPE_QUIET : 0);
	return type | text_traits(ctx, first_four, span.start, span.end);
}

/* Sets of the binary protocol's opcodes are masks with a bit for each. */
#define OPCODE(n) (1ULL << (n))

#define BINARY_GETS                                                                                \
	(OPCODE(0x00) | OPCODE(0x09) | OPCODE(0x0c) | OPCODE(0x0d) | OPCODE(0x1d) | OPCODE(0x1e) | \
	 OPCODE(0x23) | OPCODE(0x24))
#define BINARY_SETS \
	(OPCODE(0x01) | OPCODE(0x02) | OPCODE(0x03) | OPCODE(0x11) | OPCODE(0x12) | OPCODE(0x13))
#define BINARY_APPENDS (OPCODE(0x0e) | OPCODE(0x0f) | OPCODE(0x19) | OPCODE(0x1a))
#define BINARY_DELETES (OPCODE(0x04) | OPCODE(0x14))
#define BINARY_INCRS   (OPCODE(0x05) | OPCODE(0x06) | OPCODE(0x15) | OPCODE(0x16))
#define BINARY_TOUCHES OPCODE(0x1c)
#define BINARY_STATS   OPCODE(0x10)
#define BINARY_FLUSHES (OPCODE(0x08) | OPCODE(0x18))
/* The reads are the gets that set no expiry, noop, version and stat. */
#define BINARY_PLAIN_GETS (OPCODE(0x00) | OPCODE(0x09) | OPCODE(0x0c) | OPCODE(0x0d))
#define BINARY_READS	  (BINARY_PLAIN_GETS | OPCODE(0x0a) | OPCODE(0x0b) | BINARY_STATS)
#define BINARY_QUIET \
	(OPCODE(0x09) | OPCODE(0x0d) | (OPCODE(0x1b) - OPCODE(0x11)) | OPCODE(0x1e) | OPCODE(0x24))

static __always_inline __u64 opcode_in(__u64 set, __u8 opcode)
{
	/* Without a branch, which the verifier would follow for every request of a batch. */
	return set >> (opcode & 63) & ((__u64)opcode - 64) >> 63;
}

static __always_inline enum memcached_command binary_command(__u8 opcode)
{
	if (opcode_in(BINARY_GETS, opcode))
		return MEMCACHED_GET;
	if (opcode_in(BINARY_SETS, opcode))
		return MEMCACHED_SET;
	if (opcode_in(BINARY_APPENDS, opcode))
		return MEMCACHED_APPEND;
	if (opcode_in(BINARY_DELETES, opcode))
		return MEMCACHED_DELETE;
	if (opcode_in(BINARY_INCRS, opcode))
		return MEMCACHED_INCR;
	if (opcode_in(BINARY_TOUCHES, opcode))
		return MEMCACHED_TOUCH;
	if (opcode_in(BINARY_STATS, opcode))
		return MEMCACHED_STATS;
	return opcode_in(BINARY_FLUSHES, opcode) ? MEMCACHED_FLUSH : MEMCACHED_OTHER;
}

/* A binary multi-get is a run of quiet gets, closed by a request that is always answered. */
struct batch {
	__u32 next;
	__u32 gets;
	__u32 answered;
	__u32 requests;
	__u32 writes;
};

/* Adds the request at batch->next to the batch's totals. Returns false if there is none. */
__global int batch_step(struct xdp_md *ctx, struct batch *batch, __u32 end)
{
	const struct binary_header *header;

	if (!batch || batch->next + sizeof(*header) > end)
		return false;
	header = bytes_at(BYTES(ctx), batch->next, sizeof(*header));
	if (!header)
		return false;
	batch->gets += opcode_in(BINARY_GETS, header->opcode);
	batch->answered |= opcode_in(BINARY_QUIET, header->opcode) ^ 1;
	batch->requests++;
	batch->writes |= opcode_in(BINARY_READS, header->opcode) ^ 1;
	batch->next += sizeof(*header) + (__u16)bpf_ntohl(header->body_length);
	return true;
}

static __always_inline int binary_type(struct xdp_md *ctx, __u8 opcode, struct span span)
{
	enum memcached_command command = binary_command(opcode);
	struct batch batch = { .next = span.start };
	int type;

	for (int i = 0; i < MAX_BINARY_REQUESTS && batch_step(ctx, &batch, span.end); i++)
		;
	type = command == MEMCACHED_GET ? get_type(batch.gets) : sized_type(command, span);
	type |= batch.writes || batch.next < span.end ? TYPE_WRITES : 0;
	type |= batch.requests > 1 ? TYPE_SEVERAL : 0;
	/* The reply to every binary get carries a cas token. */
	type |= batch.gets ? TYPE_READS_CAS : 0;
	return batch.answered || batch.next < span.end ? type : type | TYPE_QUIET;
}

/* The request's type with its TYPE_ flags, or -1 if it lacks memcached's frame header. */
__global int memcached_type(struct xdp_md *ctx, const struct frame *frame)
{
	const __u32 *first_four;
	struct span span;

	if (!frame || frame->shape.payload_len < MEMCACHED_FRAME_LEN)
		return -1;
	span = (struct span){ payload_offset(frame) + MEMCACHED_FRAME_LEN, frame->ip_end };
	first_four = bytes_at(BYTES(ctx), span.start, sizeof(*first_four));
	if (!first_four || span.end - span.start < sizeof(*first_four))
		return sized_type(MEMCACHED_OTHER, span);
	if ((__u8)*first_four == BINARY_MAGIC)
		return binary_type(ctx, *first_four >> 8, span);
	return text_type(ctx, *first_four, span);
}

/* A reply's frame header, and as much as says how its request went. */
#define MEMCACHED_STATUS_LEN (MEMCACHED_FRAME_LEN + 8)

/* Whether those bytes report a fault of the server, such as no memory, and not of the request. */
static __always_inline bool memcached_says_failed(const __u8 *reply)
{
	const __u64 server_error = TEXT4('S', 'E', 'R', 'V') | (__u64)TEXT4('E', 'R', '_', 'E')
								       << 32;

	/* Only the first datagram of a reply starts with its status. */
	if (reply[2] || reply[3])
		return false;
	reply += MEMCACHED_FRAME_LEN;
	/* Binary statuses from 0x82 on mean out of memory, internal error, busy and so on. */
	return *(const weir_word *)reply == server_error ||
	       (reply[0] == BINARY_REPLY_MAGIC && !reply[6] && reply[7] >= 0x82);
}

static __always_inline bool memcached_failed(struct xdp_md *ctx, const struct frame *frame)
{
	const __u8 *reply = bytes_at(BYTES(ctx), payload_offset(frame), MEMCACHED_STATUS_LEN);

	return reply && frame->shape.payload_len >= MEMCACHED_STATUS_LEN &&
	       memcached_says_failed(reply);
}
