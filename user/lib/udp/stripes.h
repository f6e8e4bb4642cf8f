/* SPDX-License-Identifier: MIT */
/*
 * The slots of one box or several, as one row. Calls open at the first box, and data slots take the
 * boxes in turn, so that a short call uses them all too. It knows nothing of sockets or clocks.
 */
#pragma once

#include "lib/base/transport.h"
#include "lib/udp/window.h"

struct stripes {
	struct rounds rounds; /* first: its functions are handed it */
	unsigned int count;
	struct window *windows;
};

/* Free it whether or not this succeeds. */
int stripes_init(struct stripes *stripes, const struct session *sessions, unsigned int count,
		 unsigned int timeout_ms);
void stripes_free(struct stripes *stripes);

/* Takes any packet from that stripe's box. Says whether it ends a round, with what result. */
bool stripes_receive(struct stripes *stripes, unsigned int stripe, struct weir_hdr *packet,
		     size_t length, uint64_t now, struct result *result);
