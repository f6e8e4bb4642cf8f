/* SPDX-License-Identifier: MIT */
/*
 * What a member repeats while it waits for an opening that it may have no part in. With a quorum
 * that is a standby, which also closes the deadline and fetches a lost result. Otherwise it is a
 * poll, which finds out whether there is still any point in waiting.
 */
#pragma once

#include <stdint.h>
#include <sys/uio.h>

#include "common/packet.h"

struct idle_poll {
	bool lit;
	uint64_t due_ns; /* 0: yet to be set */
	uint64_t gap_ns;
	struct {
		struct weir_hdr hdr;
		__u64 payload[WEIR_MAX_RANKS];
	} packet;
};

void idle_poll_light(struct idle_poll *beacon);
/* The member's own opening has just been sent. */
void idle_poll_follow(struct idle_poll *beacon, const struct session *session, bool has_deadline,
		      uint64_t now);
/* Says whether a packet is due, and gives it. */
bool idle_poll_take(struct idle_poll *beacon, const struct session *session, __u32 seq,
		    struct iovec *packet, uint64_t now);
