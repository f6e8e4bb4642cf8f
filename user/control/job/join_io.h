/* SPDX-License-Identifier: MIT */
/* How the controller's parts send datagrams and write its log, so that a test can be their network.
 */
#pragma once

#include "control/job/cookies.h"
#include "control/state/state.h"
#include "control/sys/logger.h"

struct join_io {
	const struct state *state;
	struct cookies *cookies;
	unsigned int port;
	/* Sends from path->local to path->peer. */
	void (*send)(void *context, const void *bytes, size_t length, const struct weir_path *path);
	void *context;
	const struct logger *logger;
};

static inline void join_io_send(const struct join_io *io, const struct weir_join *message,
				const struct weir_path *path)
{
	io->send(io->context, message, sizeof(*message), path);
}
