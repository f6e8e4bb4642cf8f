// SPDX-License-Identifier: MIT
#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/text.h"

static __thread char sentence[ERROR_LEN] = "no error";

static __attribute__((format(printf, 1, 0))) void record(const char *format, va_list args)
{
	char text[ERROR_LEN];

	vsnprintf(text, sizeof(text), format, args);
	/* The sentence may quote a name from outside, and goes on to logs and terminals. */
	memcpy(sentence, text_defuse(text), sizeof(text));
}

void set_error(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	record(format, args);
	va_end(args);
}

int set_errno_error(const char *format, ...)
{
	int code = errno;
	va_list args;

	va_start(args, format);
	record(format, args);
	va_end(args);
	set_error("%s: %s", sentence, strerror(code));
	return -code;
}

const char *last_error(void)
{
	return sentence;
}
