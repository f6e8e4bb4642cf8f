/* SPDX-License-Identifier: MIT */
/* What moves a rank's rounds: its own sockets (network.h), or its host's hub (shared.h). */
#pragma once

#include <stdint.h>

#include "lib/base/options.h"
#include "lib/base/rounds.h"

struct traffic {
	uint64_t bytes_sent, bytes_received, retransmissions;
};

struct transport {
	const struct transport_ops *ops;
	struct rounds *rounds;
};

/* One thread at a time calls these, but for set_timeout and report. */
struct transport_ops {
	void (*send)(struct transport *transport, uint64_t now);
	/* Says whether anything had arrived. */
	bool (*receive)(struct transport *transport, uint64_t now, result_taker *taker,
			void *context);
	/* Fails if the rounds in flight cannot finish: -EHOSTDOWN if a standby could go on. */
	int (*tick)(struct transport *transport, uint64_t now);
	/* In place of tick while there is no call. It fails only with -EHOSTDOWN. */
	int (*watch)(struct transport *transport, uint64_t now);
	/* Until there is something to do, or the deadline. Says whether wake_fd is readable. */
	bool (*wait)(struct transport *transport, int wake_fd, uint64_t deadline_ns);
	unsigned int (*in_flight)(const struct transport *transport);
	struct traffic (*traffic)(const struct transport *transport);
	/* In time tells the box that the slots of so many calls are no longer needed. */
	void (*settle)(struct transport *transport, __u32 calls);
	/* Safe from any thread. */
	void (*set_timeout)(struct transport *transport, unsigned int timeout_ms);
	/* Tells the other ranks. Safe from any thread, and from a signal handler. */
	void (*report)(struct transport *transport, struct weir_trouble trouble);
	/* Leaves the job, unless this is a forked child, and frees the transport. */
	void (*close)(struct transport *transport);
};

/* Joins the job: through another rank of this host, for such ranks, or alone. */
int transport_open(struct transport **transport, const struct options *options,
		   unsigned int timeout_ms);
