/* SPDX-License-Identifier: MIT */
/*
 * Presents the slots of one box or several as one row. Calls open at the first box. Consecutive
 * data slots are at different boxes, so that even a short call uses them all.
 */
#pragma once

#include "lib/base/transport.h"
#include "lib/udp/window.h"

struct stripes {
	struct rounds rounds; /* first, so that its functions can cast it to the stripes */
	unsigned int count;
	struct window *windows;
};

/* Free it whether or not this succeeds. */
int stripes_init(struct stripes *stripes, const struct session *sessions, unsigned int count,
		 unsigned int timeout_ms);
void stripes_free(struct stripes *stripes);

/* Takes any packet from that stripe's box. If it ends a round, fills in result and returns true. */
bool stripes_receive(struct stripes *stripes, unsigned int stripe, struct weir_hdr *packet,
		     size_t length, uint64_t now, struct result *result);
