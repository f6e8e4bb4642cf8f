// SPDX-License-Identifier: MIT
#include "cache.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FRAME_BYTES 8
#define VALUE_BYTES 64
#define KEY_PREFIX  "mix:"
#define KEY	    KEY_PREFIX "%03u"
#define ITEM_PREFIX "VALUE " KEY_PREFIX

_Static_assert(FRAME_BYTES + sizeof("get\r\n") + MAX_GET_KEYS * sizeof(KEY_PREFIX "000") <=
		       MAX_DATAGRAM,
	       "a request must fit one datagram");

/* What is left to read of a reply. */
struct cursor {
	const char *at, *end;
};

__attribute__((format(printf, 2, 3))) static void append(struct datagram *datagram,
							 const char *format, ...)
{
	va_list args;

	va_start(args, format);
	datagram->length += vsnprintf(datagram->bytes + datagram->length,
				      sizeof(datagram->bytes) - datagram->length, format, args);
	va_end(args);
}

/* No two keys have the same value. */
static void append_value(struct datagram *datagram, unsigned int key)
{
	append(datagram, "%0*x\r\n", VALUE_BYTES, key * 2654435761U);
}

/* The frame is four big-endian numbers: the id, datagram 0 of 1, and a reserved 0. */
static void start_request(struct datagram *request, uint16_t id)
{
	const uint8_t frame[FRAME_BYTES] = { id >> 8, id & 0xff, 0, 0, 0, 1, 0, 0 };

	memcpy(request->bytes, frame, sizeof(frame));
	request->length = sizeof(frame);
}

void cache_write_set(struct datagram *request, uint16_t id, unsigned int key)
{
	start_request(request, id);
	append(request, "set " KEY " 0 %d %d\r\n", key, KEEP_SECONDS, VALUE_BYTES);
	append_value(request, key);
}

void cache_write_get(struct datagram *request, uint16_t id, const struct get *get)
{
	start_request(request, id);
	append(request, "get");
	for (unsigned int i = 0; i < get->keys; i++)
		append(request, " " KEY, get->first_key + i);
	append(request, "\r\n");
}

int cache_reply_id(const struct datagram *reply)
{
	if (reply->length < FRAME_BYTES)
		return -1;
	return (uint8_t)reply->bytes[0] << 8 | (uint8_t)reply->bytes[1];
}

static struct cursor body_of(const struct datagram *reply)
{
	return (struct cursor){ reply->bytes + FRAME_BYTES, reply->bytes + reply->length };
}

static bool skip(struct cursor *cursor, const char *text)
{
	size_t length = strlen(text);

	if (cursor->end - cursor->at < (ptrdiff_t)length || memcmp(cursor->at, text, length) != 0)
		return false;
	cursor->at += length;
	return true;
}

bool cache_is_stored(const struct datagram *reply)
{
	struct cursor cursor = body_of(reply);

	return skip(&cursor, "STORED\r\n");
}

static bool read_item(struct cursor *cursor, struct get *get)
{
	struct datagram expected;
	char digits[4] = { 0 };
	unsigned int key, index;

	if (!skip(cursor, ITEM_PREFIX) || cursor->end - cursor->at < 3)
		return false;
	key = strtoul(memcpy(digits, cursor->at, 3), NULL, 10);
	index = key - get->first_key;
	if (index >= get->keys)
		return false;

	expected.length = 0;
	append(&expected, "%03u 0 %d\r\n", key, VALUE_BYTES);
	append_value(&expected, key);
	if (!skip(cursor, expected.bytes))
		return false;

	/* The network may deliver a datagram twice. */
	get->found += !(get->seen[index / 64] >> index % 64 & 1);
	get->seen[index / 64] |= 1ULL << index % 64;
	return true;
}

/* memcached splits only an item that is larger than a datagram, and these are small. */
bool cache_read_values(const struct datagram *reply, struct get *get)
{
	struct cursor cursor = body_of(reply);

	while (cursor.at < cursor.end) {
		if (skip(&cursor, "END\r\n"))
			get->ended = true;
		else if (!read_item(&cursor, get))
			return false;
	}
	return true;
}
