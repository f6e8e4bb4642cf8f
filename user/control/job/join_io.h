/* SPDX-License-Identifier: MIT */
/* What the join code needs of the controller. A test fills it in to stand for the network. */
#pragma once

#include "control/job/cookies.h"
#include "control/job/run.h"
#include "control/sys/logger.h"

struct join_io {
	const struct state *state;
	struct cookies *cookies;
	unsigned int port;
	/* Sends from path->local to path->peer. */
	void (*send)(void *context, const void *bytes, size_t length, const struct weir_path *path);
	void *context;
	const struct logger *logger;
	const char *release; /* of Weir, for the box's facts */
};

static inline void join_io_send(const struct join_io *io, const struct weir_join *message,
				const struct weir_path *path)
{
	io->send(io->context, message, sizeof(*message), path);
}
