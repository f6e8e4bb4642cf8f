/* SPDX-License-Identifier: MIT */
/*
 * When a thread that waits for results yields its core instead of sleeping.
 *
 * Sleeping and waking take longer than a short round trip, so it first only yields. Ranks that
 * share a core then also take turns, each with all the work that has come for it. If no result
 * comes soon, as on a slow link, that is wasted, and is not tried again for a while. Nor is it
 * after a long yield, which shows that other work keeps the core: only a sleeper takes it back from
 * that.
 */
#pragma once

#include <sched.h>

#include "common/util.h"
#include "lib/base/transport.h"

/* How often a caller yields, how long at least for a single result, and how long it then sleeps. */
#define SPIN_YIELDS   40
#define SPIN_NS	      (300 * NS_PER_US)
#define SPIN_PAUSE_NS (2 * NS_PER_MS)
/* A yield that takes longer than that pause ends yielding for so many times as long, up to this. */
#define LONG_YIELD_FACTOR 10
#define LONGEST_PAUSE_NS  (100 * NS_PER_MS)

struct yielding {
	uint64_t count; /* since a packet last came */
	uint64_t idle_since, paused_until;
};

/* Returns the time after the yield, or 0 during a pause. */
static inline uint64_t yield_core(struct yielding *yielding, uint64_t now)
{
	uint64_t after;

	if (now < yielding->paused_until)
		return 0;
	sched_yield();
	after = now_ns();
	if (after - now > SPIN_PAUSE_NS)
		yielding->paused_until =
			after + MIN(LONG_YIELD_FACTOR * (after - now), LONGEST_PAUSE_NS);
	return after;
}

/* Returns false if the thread should sleep instead. */
static inline bool yield_while_idle(struct yielding *yielding, const struct transport *transport,
				    uint64_t now)
{
	const uint64_t after = yield_core(yielding, now);

	if (!after)
		return false;
	yielding->idle_since = yielding->count++ ? yielding->idle_since : now;
	if (yielding->count > SPIN_YIELDS &&
	    (transport->ops->in_flight(transport) > 1 || after - yielding->idle_since > SPIN_NS))
		yielding->paused_until = MAX(yielding->paused_until, after + SPIN_PAUSE_NS);
	return true;
}
