// SPDX-License-Identifier: MIT
#include "doctor/findings.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/text.h"

#define QUOTED_QUOTE "'\\''"

struct fix fix_on(const char *host, const char *format, ...)
{
	struct fix fix = { .on = host };
	va_list args;

	va_start(args, format);
	vsnprintf(fix.command, sizeof(fix.command), format, args);
	va_end(args);
	return fix;
}

void found(const struct check *check, enum verdict verdict, struct fix fix, const char *format, ...)
{
	char message[ERROR_LEN];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	check->findings->take(
		check->findings->context,
		&(struct finding){ verdict, check->name, check->subject, message, fix, NULL });
}

struct phrase shell_word(const char *word)
{
	struct phrase out = { "'" };
	char *end = out.text + 1;

	if (*word && text_is_word(word, "._-/:@")) {
		snprintf(out.text, sizeof(out.text), "%s", word);
		return out;
	}
	for (; *word && end + sizeof(QUOTED_QUOTE) < out.text + sizeof(out.text); word++) {
		if (*word == '\'')
			end = stpcpy(end, QUOTED_QUOTE);
		else
			*end++ = *word;
	}
	*end = '\'';
	return out;
}

struct phrase last_cause(void)
{
	const char *way_out = strstr(last_error(), "; ");
	struct phrase out;

	snprintf(out.text, sizeof(out.text), "%.*s",
		 way_out ? (int)(way_out - last_error()) : ERROR_LEN, last_error());
	return out;
}
