/* SPDX-License-Identifier: MIT */
/*
 * Slots as a call sees them: it submits a packet to one, and in time gets the result of all ranks'.
 * Behind them are one box or several (stripes.h), or the host's shared memory (shared.h).
 */
#pragma once

#include "common/packet.h"

/* Valid until its slot's next packet is submitted. */
struct result {
	unsigned int slot;
	const struct weir_hdr *hdr;
	const void *payload;
	size_t length; /* of the payload */
};

typedef void result_taker(void *context, const struct result *result);

struct rounds {
	struct session session; /* its window counts all data slots */
	/* As the functions of window.h. Only rounds with a quorum need stand by. */
	struct weir_hdr *(*prepare)(struct rounds *rounds, unsigned int slot,
				    enum weir_lanes lanes);
	void (*submit)(struct rounds *rounds, unsigned int slot, size_t payload_length);
	void (*stand_by)(struct rounds *rounds);
};
