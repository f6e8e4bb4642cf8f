/* SPDX-License-Identifier: MIT */
/* Building and checking a member's packets. */
#ifndef WEIR_LIB_PACKET_H
#define WEIR_LIB_PACKET_H

#include <stdbool.h>
#include <stddef.h>

#include "wire.h"

#define PACKET_MAX (sizeof(struct weir_hdr) + WEIR_MAX_PAYLOAD)

/* What the controller granted. */
struct session {
	__u64 token;
	__u64 result_token;
	__u32 epoch;
	unsigned int job;
	unsigned int rank;
	unsigned int size;
	unsigned int payload;
	unsigned int window;	   /* data slots, which follow the opening slot */
	unsigned int burst;	   /* how many of a rank's packets can wait in one queue */
	unsigned int copied_burst; /* the same, of rounds with a route */
	unsigned int lease_ms;
	__u64 round_trip_ns; /* to the box, as found at join; 0: not known */
};

static inline void *packet_payload(const struct weir_hdr *hdr)
{
	return (void *)(hdr + 1);
}

void packet_init(struct weir_hdr *hdr, const struct session *session, enum weir_kind kind);
/* Writes the integrity check. length includes the header. */
void packet_seal(struct weir_hdr *hdr, size_t length);
/* Whether the packet is whole and for this member. Clears its check field. */
bool packet_accept(struct weir_hdr *hdr, size_t length, const struct session *session);

#endif
