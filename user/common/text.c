// SPDX-License-Identifier: MIT
#include "common/text.h"

#include <ctype.h>
#include <string.h>

#include "common/util.h"

#define REPLACEMENT 0xfffd
#define LAST_CODE   0x10ffff
#define FIRST_WIDE  0x1100

static bool is_harmless(uint32_t code)
{
	/* Controls, marks of direction, line breaks, and two codes that XML forbids. */
	static const uint32_t harmful[][2] = {
		{ 0, 0x1f },	    { 0x7f, 0x9f },	{ 0x61c, 0x61c },   { 0x200e, 0x200f },
		{ 0x2028, 0x202e }, { 0x2066, 0x2069 }, { 0xfffe, 0xffff },
	};

	for (size_t i = 0; i < ARRAY_SIZE(harmful) && code >= harmful[i][0]; i++)
		if (code <= harmful[i][1])
			return false;
	return true;
}

/* Decodes UTF-8 itself, because mbrtowc() follows the locale, which the application owns. */
struct character text_next(const char *text)
{
	static const uint32_t least[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	const struct character invalid = { REPLACEMENT, 1, false };
	const unsigned char *bytes = (const unsigned char *)text;
	size_t length = *bytes < 0xe0 ? 2 : *bytes < 0xf0 ? 3 : 4;
	uint32_t code = *bytes & 0x7f >> length;

	if (*bytes < 0x80)
		return (struct character){ *bytes, 1, is_harmless(*bytes) };
	if (*bytes < 0xc0 || *bytes >= 0xf8)
		return invalid;
	for (size_t i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return invalid;
		code = code << 6 | (bytes[i] & 0x3f);
	}
	if (code < least[length] || code > LAST_CODE || (code >= 0xd800 && code <= 0xdfff))
		return invalid;
	return (struct character){ code, length, is_harmless(code) };
}

char *text_defuse(char *text)
{
	char *to = text;

	for (const char *from = text; *from;) {
		struct character next = text_next(from);
		size_t length = next.harmless ? next.length : 1;

		memmove(to, next.harmless ? from : "?", length);
		to += length;
		from += next.length;
	}
	*to = '\0';
	return text;
}

int character_width(struct character character)
{
	return character.harmless && character.code >= FIRST_WIDE ? 2 : 1;
}

int text_width(const char *text)
{
	int width = 0;

	for (struct character next; *text; text += next.length) {
		next = text_next(text);
		width += character_width(next);
	}
	return width;
}

bool text_is_word(const char *text, const char *punctuation)
{
	for (; *text; text++)
		if (!isalnum((unsigned char)*text) && !strchr(punctuation, *text))
			return false;
	return true;
}
