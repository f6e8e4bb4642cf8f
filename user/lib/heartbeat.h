/* SPDX-License-Identifier: MIT */
/* A thread that keeps the rank's lease while its program is busy elsewhere. */
#ifndef WEIR_LIB_HEARTBEAT_H
#define WEIR_LIB_HEARTBEAT_H

#include <pthread.h>
#include <stdatomic.h>

#include "lib/link.h"
#include "lib/packet.h"

struct heartbeat {
	const struct link *link;
	struct weir_hdr alive, abort;
	atomic_bool aborted;
	int interval_ms;
	int stop_fd;
	pthread_t thread;
};

int heartbeat_start(struct heartbeat *heartbeat, const struct link *link,
		    const struct session *session);
/* Tells the box of an abort, now and with every later beat. Safe in a signal handler. */
void heartbeat_abort(struct heartbeat *heartbeat);
void heartbeat_stop(struct heartbeat *heartbeat);

#endif
