/* SPDX-License-Identifier: MIT */
/* Asks a run's first box, while the rank waits to join a later one, whether that is still of use.
 */
#pragma once

#include "common/packet.h"
#include "lib/base/missing_ranks.h"
#include "lib/udp/udp_socket.h"

struct join_poll {
	struct udp_socket *link;
	const struct session *session;
	uint64_t due_ns;
	struct missing_ranks gone;
};

/* Fails once some rank is known to have gone. It does not wait. */
int join_poll_check(struct join_poll *lookout, uint64_t now);
