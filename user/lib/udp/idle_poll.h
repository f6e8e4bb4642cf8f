/* SPDX-License-Identifier: MIT */
/*
 * What a member repeats while it waits for an opening that it may have no part in. With a quorum
 * that is an absence, which makes the box check its deadline and resend a lost result. Otherwise it
 * is a poll, which finds out whether some rank has gone.
 */
#pragma once

#include <stdint.h>
#include <sys/uio.h>

#include "common/packet.h"

struct idle_poll {
	bool active;
	uint64_t due_ns; /* 0 until idle_poll_take() has set it */
	uint64_t gap_ns;
	struct {
		struct weir_hdr hdr;
		__u64 payload[WEIR_MAX_RANKS];
	} packet;
};

void idle_poll_start(struct idle_poll *idle_poll);
/* Restarts the timer, since the member's own opening has just been sent. */
void idle_poll_follow(struct idle_poll *idle_poll, const struct session *session, bool has_deadline,
		      uint64_t now);
/* Says whether a packet is due, and gives it. */
bool idle_poll_take(struct idle_poll *idle_poll, const struct session *session, __u32 seq,
		    struct iovec *packet, uint64_t now);
