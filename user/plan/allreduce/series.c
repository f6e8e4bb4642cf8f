// SPDX-License-Identifier: MIT
#include "plan/allreduce/series.h"

#include <stdio.h>

#include "common/error.h"
#include "common/number.h"
#include "common/text.h"

#define MAX_DIGITS 9

/* text follows the opening brace. The shell's {1..4} is taken too. */
static bool parse_braces(struct series *series, const char *text)
{
	char first[MAX_DIGITS + 1], dash[3], last[MAX_DIGITS + 1];
	uint64_t from, to;
	int end = 0;

	if (sscanf(text, " %9[0-9] %2[-.] %9[0-9] }%n", first, dash, last, &end) != 3 || !end ||
	    (strcmp(dash, "-") != 0 && strcmp(dash, "..") != 0) ||
	    !parse_number(first, 0, UINT32_MAX, &from) ||
	    !parse_number(last, from, UINT32_MAX, &to))
		return false;
	series->first = from;
	series->count = to - from + 1;
	series->digits = (int)strlen(first);
	snprintf(series->suffix, sizeof(series->suffix), "%s", text + end);
	return true;
}

int series_parse(struct series *series, const char *text, const char *punctuation)
{
	const char *brace = strchrnul(text, '{');

	*series = (struct series){ .count = 1 };
	if (strlen(text) >= SERIES_LEN)
		return fail(EINVAL, "'%s' is longer than %d characters", text, SERIES_LEN - 1);
	memcpy(series->prefix, text, brace - text);
	if (*brace && !parse_braces(series, brace + 1))
		return fail(EINVAL,
			    "'%s' has a bad range; write {1-16}, with the lower number first",
			    text);
	if (!*text || !text_is_word(series->prefix, punctuation) ||
	    !text_is_word(series->suffix, punctuation))
		return fail(
			EINVAL,
			"'%s' must be made of letters, digits, the signs %s and at most one range such as {1-16}",
			text, punctuation);
	return 0;
}

struct series_text series_text(const struct series *series, unsigned int index, unsigned int count)
{
	unsigned int first = series->first + index;
	int digits = series->digits;
	struct series_text out;

	if (!digits)
		snprintf(out.text, sizeof(out.text), "%s", series->prefix);
	else if (count == 1)
		snprintf(out.text, sizeof(out.text), "%s%0*u%s", series->prefix, digits, first,
			 series->suffix);
	else
		snprintf(out.text, sizeof(out.text), "%s{%0*u-%0*u}%s", series->prefix, digits,
			 first, digits, first + count - 1, series->suffix);
	return out;
}
