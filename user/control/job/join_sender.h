/* SPDX-License-Identifier: MIT */
/* How the controller's parts send datagrams and write its log, so that a test can be their network.
 */
#pragma once

#include <stdarg.h>
#include <stdio.h>

#include "control/job/cookies.h"
#include "control/state/state.h"

struct join_sender {
	const struct state *state;
	struct cookies *cookies;
	unsigned int port;
	/* Sends from path->local to path->peer. */
	void (*send)(void *context, const void *bytes, size_t length, const struct weir_path *path);
	void (*log)(void *context, const char *sentence); /* may be NULL */
	void *context;
};

static inline void join_sender_send(const struct join_sender *porter,
				    const struct weir_join *message, const struct weir_path *path)
{
	porter->send(porter->context, message, sizeof(*message), path);
}

static inline __attribute__((format(printf, 2, 3))) void
join_sender_say(const struct join_sender *porter, const char *format, ...)
{
	char sentence[ERROR_LEN];
	va_list args;

	va_start(args, format);
	vsnprintf(sentence, sizeof(sentence), format, args);
	va_end(args);
	if (porter->log)
		porter->log(porter->context, sentence);
}
