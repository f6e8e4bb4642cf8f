/* SPDX-License-Identifier: MIT */
/* When a window's results are overdue. It follows the round trip as TCP's timer does (RFC 6298). */
#pragma once

#include "common/util.h"
#include "lib/udp/congestion.h"

#define MIN_RETRY_NS	 (1 * NS_PER_MS)
#define FIRST_RETRY_NS	 (5 * NS_PER_MS)
#define SLOWEST_RETRY_NS (100 * NS_PER_MS)
#define MAX_BACKOFF	 10

struct poll_timer {
	uint64_t srtt_ns, rttvar_ns; /* the smoothed round trip, 0 at first, and its variation */
	uint64_t due_ns;
	unsigned int backoff; /* how often it has expired since the last result or loss */
};

static inline void poll_timer_sample(struct poll_timer *timer, struct congestion *congestion,
				     uint64_t sample)
{
	uint64_t srtt = timer->srtt_ns;

	/* A longer one measures a pause of this process or of a peer, and not the path. */
	sample = MIN(sample, NS_PER_S / 2);
	congestion_sample(congestion, sample);
	timer->rttvar_ns =
		srtt ? (3 * timer->rttvar_ns + MAX(sample, srtt) - MIN(sample, srtt)) / 4 :
		       sample / 2;
	timer->srtt_ns = srtt ? (7 * srtt + sample) / 8 : sample;
}

/*
 * A result's round trip includes the timers of any ranks that lost a packet, so under heavy loss
 * the ranks would lengthen each other's timers without end. A poll's round trip shows the path
 * alone, and so sets a limit.
 */
static inline void poll_timer_arm(struct poll_timer *timer, const struct congestion *congestion,
				  uint64_t timeout_ns, uint64_t now)
{
	uint64_t wait = timer->srtt_ns ? timer->srtt_ns + 4 * timer->rttvar_ns : FIRST_RETRY_NS;
	uint64_t path_ns = congestion_slowest_poll(congestion);
	uint64_t longest = path_ns ? MAX(4 * path_ns, 2 * FIRST_RETRY_NS) : UINT64_MAX;

	wait = MAX(MIN(wait, longest), MIN_RETRY_NS) << timer->backoff;
	wait = MIN(wait, MAX(SLOWEST_RETRY_NS, MIN(2 * timer->srtt_ns, longest)));
	/* Several polls must fit in the timeout, or its error could not name a rank. */
	timer->due_ns = now + MIN(wait, timeout_ns / 8);
}
