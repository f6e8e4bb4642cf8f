/* SPDX-License-Identifier: MIT */
/*
 * One round of a host's ranks: their packets become one for the box, and the box's result becomes
 * theirs. This knows nothing of shared memory or threads, so the simulation runs it too.
 */
#pragma once

#include "lib/base/transport.h"

struct host_round {
	size_t length; /* of the first rank's payload. Set it before sending */
	/* The payload of the round's only sender, if that is here: the box does not send it back.
	 */
	const void *own;
};

/* Adds the packets straight into the one that goes to the box. They must last until the result. */
void host_round_send(struct host_round *round, struct rounds *network, unsigned int slot,
		     const struct weir_hdr *const *packets, unsigned int count);
/*
 * Tells the box how an opening stands while only so many of the ranks, or none, have sent theirs.
 * Under a quorum the call may go ahead without the rest, but only if they are all absent.
 */
void host_round_await(struct rounds *network, const struct weir_hdr *const *packets,
		      unsigned int count, bool rest_are_absent);
/* Writes the ranks' result into a packet with so much room for a payload, and gives its length. */
size_t host_round_finish(const struct host_round *round, const struct result *result,
			 struct weir_hdr *packet, size_t room);
