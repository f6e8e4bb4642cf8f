/* SPDX-License-Identifier: MIT */
/* Byte strings for memcached's requests and replies: borrowed, being written, or owned. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "memcached_types.h"

/* What memcached puts into one datagram of a reply, and the most that UDP carries of a request. */
#define REPLY_PART_LEN (1400 - MEMCACHED_FRAME_LEN)
#define MAX_DRAFT_LEN  (65507 - MEMCACHED_FRAME_LEN)

/* Starts each datagram. All four are big-endian. */
struct frame_header {
	uint16_t id, part, parts, reserved;
};

/* Bytes that something else owns. */
struct slice {
	const char *at;
	size_t length;
};

/* For printf's "%.*s". */
#define SLICE_ARGS(slice) (int)(slice).length, (slice).at

struct slice slice_of(const char *text);
bool slice_is(struct slice slice, const char *text);
bool slice_starts(struct slice slice, const char *text);
/* These three remove what they return from the front of rest. */
struct slice take_bytes(struct slice *rest, size_t count);
/* The word is empty if there is none left. */
struct slice take_word(struct slice *rest);
/* The line without its end. Its at is NULL if there is no whole line. */
struct slice take_line(struct slice *rest);

/* Decimal numbers, as memcached reads them. */
bool slice_to_signed(struct slice word, int64_t *value);
bool slice_to_unsigned(struct slice word, uint64_t *value);

/* A request that is being written. Its length goes beyond MAX_DRAFT_LEN if it does not fit. */
struct draft {
	size_t length;
	char bytes[MAX_DRAFT_LEN + 1];
};

void draft_add(struct draft *draft, struct slice bytes);
__attribute__((format(printf, 2, 3))) void draft_print(struct draft *draft, const char *format,
						       ...);

/* A message owns its bytes, and has room to grow by this much. */
#define MESSAGE_SPARE 64

struct message {
	char *bytes;
	size_t length;
};

/* Replaces the message by one of that length, which is yet to be filled. */
bool message_reset(struct message *message, size_t length);
void message_free(struct message *message);
struct slice message_slice(const struct message *message);
/* Puts text in the place of a part of the message. */
void message_replace(struct message *message, struct slice part, const char *text);
