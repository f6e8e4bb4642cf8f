/* SPDX-License-Identifier: MIT */
/*
 * What a member repeats while it waits for an opening that it may have no part in. With a quorum
 * that is an absence, which makes the box check its deadline and resend a lost result. Otherwise it
 * is a poll, which finds out whether some rank has gone. A host whose ranks have arrived in part
 * needs both, and its absences name those ranks.
 */
#pragma once

#include <stdint.h>
#include <sys/uio.h>

#include "common/packet.h"
#include "lib/base/missing_ranks.h"

struct idle_poll {
	bool active;
	uint64_t due_ns; /* 0 until idle_poll_take() has set it */
	uint64_t gap_ns;
	bool has_arrivals;    /* for a call that may go ahead with a quorum */
	uint64_t deadline_ns; /* of that call; 0 until the first arrival has been sent */
	bool has_waiters, polls_next;
	struct poll_packet poll;
	struct {
		struct weir_hdr hdr;
		__u64 payload[WEIR_MAX_RANKS];
	} absence;
};

void idle_poll_start(struct idle_poll *idle_poll);
/* Restarts the timer, since the member's own opening has just been sent. */
void idle_poll_follow(struct idle_poll *idle_poll, const struct session *session, bool has_deadline,
		      uint64_t now);
/* Some of a host's ranks wait in the opening. This absence takes the place of the earlier ones. */
void idle_poll_name_arrivals(struct idle_poll *idle_poll, const struct weir_hdr *absence,
			     size_t payload_length);
/* Says whether a packet is due, and gives it. */
bool idle_poll_take(struct idle_poll *idle_poll, const struct session *session, __u32 seq,
		    struct iovec *packet, uint64_t now);
