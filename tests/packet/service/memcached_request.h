/* SPDX-License-Identifier: MIT */
/* Building a memcached request, piece by piece. */
#pragma once

#include "memcached_types.h"
#include "support/test_service.h"

#define BINARY_HEADER 24
#define OP_GET	      0x00
#define OP_SET	      0x01
#define OP_NOOP	      0x0a
#define OP_GETKQ      0x0d
#define OP_SETQ	      0x11

static struct payload request;

static inline void add_bytes(int byte, size_t count)
{
	memset(request.bytes + request.length, byte, count);
	request.length += count;
}

static inline void add_text(const char *text)
{
	for (; *text; text++)
		add_bytes(*text, 1);
}

/* The frame header is all spaces, so that any of it taken for text would show. */
static inline void start_request(const char *text)
{
	request.length = 0;
	add_bytes(' ', MEMCACHED_FRAME_LEN);
	add_text(text);
}

static inline void add_binary(__u8 opcode, size_t body)
{
	__u8 *header = request.bytes + request.length;

	add_bytes(0, BINARY_HEADER);
	header[0] = 0x80;
	header[1] = opcode;
	field_put(header, (struct weir_field){ 8, 4 }, body);
	add_bytes('k', body);
}
