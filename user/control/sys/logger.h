/* SPDX-License-Identifier: MIT */
/* Where the control code sends sentences: to the controller's log, or to a command's notes. */
#pragma once

#include <stdarg.h>

#include "control/sys/sys.h"

struct logger {
	void (*write)(void *context, const char *sentence);
	void *context;
};

/* A logger of NULL discards the sentence. */
static inline __attribute__((format(printf, 2, 3))) void logger_say(const struct logger *logger,
								    const char *format, ...)
{
	char sentence[ERROR_LEN];
	va_list args;

	if (!logger)
		return;
	va_start(args, format);
	vsnprintf(sentence, sizeof(sentence), format, args);
	va_end(args);
	logger->write(logger->context, sentence);
}
