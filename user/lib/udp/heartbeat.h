/* SPDX-License-Identifier: MIT */
/* Keeps a member's lease at a box while its program is busy, and carries its reports of trouble. */
#pragma once

#include <stdatomic.h>

#include "common/packet.h"
#include "lib/base/keepalive.h"
#include "lib/udp/udp_socket.h"

struct heartbeat {
	const struct udp_socket *udp;
	struct session session;
	_Atomic struct weir_trouble trouble; /* its cause is WEIR_CAUSES while all is well */
	atomic_uint settled;
	struct keepalive keepalive;
};

int heartbeat_start(struct heartbeat *heartbeat, const struct udp_socket *udp,
		    const struct session *session);
/* Tells the box of trouble, now and with every later beat. Safe in a signal handler. */
void heartbeat_report(struct heartbeat *heartbeat, struct weir_trouble trouble);
void heartbeat_stop(struct heartbeat *heartbeat);

/* Later beats say that so many calls have ended. */
static inline void heartbeat_settle(struct heartbeat *heartbeat, __u32 calls)
{
	atomic_store_explicit(&heartbeat->settled, calls, memory_order_relaxed);
}
