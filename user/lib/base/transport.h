/* SPDX-License-Identifier: MIT */
/*
 * What libweir's folders share. This header is the boundary between the engine, which turns calls
 * into rounds, and the transports, which carry rounds to a box (udp/), to the leader of this host
 * (shm/), or to the other ranks of a job on one host (one_host/). Neither side includes the other.
 *
 *   options        a communicator's settings, from the caller and the environment
 *   launch         the name by which the ranks of one launch recognise each other
 *   types          element types, operations and precisions
 *   missing_ranks  which ranks a call waits for in vain, and the error that names them
 *   keepalive      a thread that shows that the process still runs
 *   suspension     leaving the time for which the process was stopped out of timeouts
 *   fork_safe_fd   descriptors that a forked child does not inherit
 *   sized          checks on the size-tagged structs of the public API
 *   sockets        socket options and control messages
 */
#pragma once

#include <stdatomic.h>

#include "common/packet.h"
#include "common/util.h"

/* How often a rank that has a standby, and no call in flight, asks whether its box is there. */
#define TRANSPORT_WATCH_NS (250 * NS_PER_MS)

/*
 * The engine knows ranks and not seats, which differ from box to box. So in place of a direction's
 * seat it says whether the rank is its own. A transport to a box XORs that with its seat. Another
 * rank's parity is added to ROUTE_ELSEWHERE, so that a transport sees where the rank changes.
 */
#define ROUTE_HERE	0
#define ROUTE_ELSEWHERE 1

/* The combination of all ranks' packets in one round. It is valid until the slot is used again. */
struct result {
	unsigned int slot;
	const struct weir_hdr *hdr;
	const void *payload;
	size_t length; /* of the payload */
};

typedef void result_handler(void *context, const struct result *result);

/*
 * All that the engine sees of a transport: a row of slots, each with at most one round in flight.
 * The engine converts values straight into the packet that prepare() returns, so they are not
 * copied again. A test can implement this without sockets.
 */
struct rounds {
	struct session session; /* its window counts the data slots of all stripes */
	/* Returns the slot's next packet, for the caller to fill in and then submit. */
	struct weir_hdr *(*prepare)(struct rounds *rounds, unsigned int slot,
				    enum weir_lanes lanes);
	/* An absence (WEIR_FLAG_STANDBY) starts no round, so its slot may be submitted again. */
	void (*submit)(struct rounds *rounds, unsigned int slot, size_t payload_length);
	/* Waits for the next opening without a call to make. With a quorum, this is an absence. */
	void (*await_opening)(struct rounds *rounds);
};

struct traffic {
	uint64_t bytes_sent, bytes_received, retransmissions;
};

/* Each transport's own struct starts with this one, so that its operations can cast to it. */
struct transport {
	const struct transport_ops *ops;
	struct rounds *rounds;
	atomic_uint *settled; /* see transport_settle() */
};

/* Only one thread at a time may call these, except for wake(), set_timeout() and report(). */
struct transport_ops {
	/* Sends what has been submitted, and what must be repeated. */
	void (*send)(struct transport *transport, uint64_t now);
	/* Passes on the results that have arrived, and says whether anything had. Never waits. */
	bool (*receive)(struct transport *transport, uint64_t now, result_handler *handler,
			void *context);
	/* Runs timers. Fails if the rounds cannot finish: -EHOSTDOWN if the box is lost. */
	int (*tick)(struct transport *transport, uint64_t now);
	/* Takes the place of tick() while there is no call. It fails only with -EHOSTDOWN. */
	int (*watch)(struct transport *transport, uint64_t now);
	/* Sleeps until there is work, or until the deadline. Says whether wake_fd is readable. */
	bool (*wait)(struct transport *transport, int wake_fd, uint64_t deadline_ns);
	unsigned int (*in_flight)(const struct transport *transport);
	struct traffic (*traffic)(const struct transport *transport);

	/* Ends a wait() that cannot watch wake_fd, and is otherwise NULL. Safe in a signal handler.
	 */
	void (*wake)(struct transport *transport);
	void (*set_timeout)(struct transport *transport, unsigned int timeout_ms);
	/* Tells the other ranks of an abort or a loss. It is safe in a signal handler. */
	void (*report)(struct transport *transport, struct weir_trouble trouble);
	/* Leaves the job, unless this is a forked child, and frees the transport. */
	void (*close)(struct transport *transport);
};

/* Later heartbeats tell the box that so many calls have ended, so it can take back their slots. */
static inline void transport_settle(struct transport *transport, __u32 calls)
{
	atomic_store_explicit(transport->settled, calls, memory_order_relaxed);
}
