/* SPDX-License-Identifier: MIT */
/*
 * While a member waits to join a later stripe, it polls the first box, whose run has started. If a
 * rank has died or left there, that rank will never come, and the join can fail at once.
 */
#pragma once

#include "common/packet.h"
#include "lib/base/missing_ranks.h"
#include "lib/udp/udp_socket.h"

struct join_poll {
	struct udp_socket *udp;
	const struct session *session;
	uint64_t due_ns;
	struct missing_ranks gone;
};

/* Fails once some rank is known to have gone. It never waits. */
int join_poll_check(struct join_poll *join_poll, uint64_t now);
