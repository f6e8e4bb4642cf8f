// SPDX-License-Identifier: MIT
#include "control/replicas/message.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/util.h"

#define NUMBER_LEN 32

struct slice slice_of(const char *text)
{
	return (struct slice){ text, strlen(text) };
}

bool slice_starts(struct slice slice, const char *text)
{
	return slice.at && slice.length >= strlen(text) && !memcmp(slice.at, text, strlen(text));
}

bool slice_is(struct slice slice, const char *text)
{
	return slice.length == strlen(text) && slice_starts(slice, text);
}

struct slice take_bytes(struct slice *rest, size_t count)
{
	const struct slice taken = { rest->at, MIN(count, rest->length) };

	if (taken.length)
		*rest = (struct slice){ rest->at + taken.length, rest->length - taken.length };
	return taken;
}

struct slice take_word(struct slice *rest)
{
	const char *end;

	while (slice_starts(*rest, " "))
		take_bytes(rest, 1);
	end = rest->length ? memchr(rest->at, ' ', rest->length) : NULL;
	return take_bytes(rest, end ? (size_t)(end - rest->at) : rest->length);
}

struct slice take_line(struct slice *rest)
{
	const char *end = rest->length ? memchr(rest->at, '\n', rest->length) : NULL;
	struct slice line;

	if (!end)
		return (struct slice){ NULL, 0 };
	line = take_bytes(rest, end - rest->at);
	take_bytes(rest, 1);
	line.length -= line.length && end[-1] == '\r';
	/* memcached reads a line as a C string. */
	line.length = strnlen(line.at, line.length);
	return line;
}

static bool copy_number(struct slice word, char *text)
{
	errno = 0;
	return word.length && word.length < NUMBER_LEN &&
	       snprintf(text, NUMBER_LEN, "%.*s", SLICE_ARGS(word)) > 0;
}

bool slice_to_signed(struct slice word, int64_t *value)
{
	char text[NUMBER_LEN], *end;

	if (!copy_number(word, text))
		return false;
	*value = strtoll(text, &end, 10);
	return !*end && !errno;
}

bool slice_to_unsigned(struct slice word, uint64_t *value)
{
	char text[NUMBER_LEN], *end;

	if (!copy_number(word, text) || strchr(text, '-'))
		return false;
	*value = strtoull(text, &end, 10);
	return !*end && !errno;
}

void draft_add(struct draft *draft, struct slice bytes)
{
	if (bytes.length && draft->length + bytes.length <= MAX_DRAFT_LEN)
		memcpy(draft->bytes + draft->length, bytes.at, bytes.length);
	draft->length += bytes.length;
}

void draft_print(struct draft *draft, const char *format, ...)
{
	size_t used = MIN(draft->length, MAX_DRAFT_LEN);
	va_list args;

	va_start(args, format);
	draft->length += vsnprintf(draft->bytes + used, sizeof(draft->bytes) - used, format, args);
	va_end(args);
}

bool message_reset(struct message *message, size_t length)
{
	free(message->bytes);
	message->bytes = malloc(length + MESSAGE_SPARE);
	message->length = message->bytes ? length : 0;
	return message->bytes;
}

void message_free(struct message *message)
{
	free(message->bytes);
	*message = (struct message){ 0 };
}

struct slice message_slice(const struct message *message)
{
	return (struct slice){ message->bytes, message->length };
}

void message_replace(struct message *message, struct slice part, const char *text)
{
	const struct slice with = slice_of(text);
	size_t start = part.at - message->bytes, end = start + part.length;

	memmove(message->bytes + start + with.length, message->bytes + end, message->length - end);
	memcpy(message->bytes + start, with.at, with.length);
	message->length += with.length - part.length;
}
