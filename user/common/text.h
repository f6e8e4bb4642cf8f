/* SPDX-License-Identifier: MIT */
/*
 * Text from outside, such as an interface's name, may hold any bytes. These functions make it safe
 * to show, and measure it.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct character {
	uint32_t code; /* U+FFFD for a byte that is not UTF-8 */
	size_t length;
	/* It is valid, and cannot steer a terminal, end a line or reorder one. */
	bool harmless;
};

/* The first character of a text that is not empty. */
struct character text_next(const char *text);
/* Puts a '?' in the place of each character that is not harmless, and returns the text. */
char *text_defuse(char *text);
/* How many columns a character takes on a terminal, at most. */
int character_width(struct character character);
int text_width(const char *text);
/* Whether the text has nothing but letters, digits and the characters in punctuation. */
bool text_is_word(const char *text, const char *punctuation);

/* The ending of a regular noun that follows that count. */
static inline const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}
