/* SPDX-License-Identifier: MIT */
/* Building and checking a member's packets. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/util.h"
#include "join.h"

#define PACKET_MAX (sizeof(struct weir_hdr) + WEIR_MAX_PAYLOAD)

/* The terms on which a member takes part in a run, from the controller's answer to its join. */
struct session {
	__u64 token;
	__u64 result_token;
	__u32 epoch;
	unsigned int job;
	__u32 run; /* the same on all of its ranks, and on no other run's */
	unsigned int seat;
	unsigned int rank;
	unsigned int size;
	enum weir_shape shape;
	unsigned int quorum;
	__u64 deadline_ns;
	unsigned int payload;
	unsigned int window;	   /* data slots, which follow the opening slot */
	unsigned int burst;	   /* how many of a rank's packets can wait in one queue */
	unsigned int copied_burst; /* the same, for rounds with a direction */
	unsigned int threads;	   /* how many flows its ranks open, with this one; 0: one */
	unsigned int lease_ms;
	/* Only in the session of all stripes together, which is what the engine sees. */
	unsigned int
		weighted_stripes;   /* how many there are, if their shares are measured; else 0 */
	unsigned int widest_stripe; /* the most data slots that any has */
	__u64 round_trip_ns;	    /* to the box, as found at join; 0: not known */
	/* Probes have reached a box at TC without leaving memory, so values need no checks. */
	bool in_memory;
	bool sends_batches;  /* a segmented send has reached the box as separate packets */
	bool is_on_one_host; /* no packet crosses a link, so compressing would only cost time */
};

static inline void *packet_payload(const struct weir_hdr *hdr)
{
	return (void *)(hdr + 1);
}

/* The length of the assigned partitions in a quorum's opening: a mask for each rank. */
static inline size_t packet_assignments_length(const struct session *session)
{
	return (session->size + WEIR_LINE_WORDS - 1) / WEIR_LINE_WORDS * (size_t)WEIR_LINE;
}

/* The length of the report that ends the opening of a call with data rounds, or 0. */
static inline size_t packet_report_length(const struct session *session)
{
	const size_t length = offsetof(struct weir_report, stripes[session->weighted_stripes]);

	return session->weighted_stripes ? roundup(length, WEIR_LINE) : 0;
}

/* The length of the trail that follows a poll's header. A flat job's polls have none. */
static inline size_t packet_trail_length(const struct session *session)
{
	return session->shape == WEIR_SHAPE_FLAT ? 0 : sizeof(struct weir_trail);
}

/* The length of each packet in a datagram from a box: all of it, unless it is a row of headers. */
static inline size_t packet_step(const struct weir_hdr *first, size_t length)
{
	return length > sizeof(*first) && (first->flags & WEIR_FLAG_PACKED) ? sizeof(*first) :
									      length;
}

static inline bool packet_terms_are_possible(unsigned int payload, unsigned int window,
					     unsigned int burst)
{
	return payload >= WEIR_MIN_PAYLOAD && payload <= WEIR_MAX_PAYLOAD &&
	       payload % WEIR_PAYLOAD_STEP == 0 && window && burst;
}

/* What a socket is charged for a packet: its driver's whole buffers, and a little more. */
static inline unsigned int packet_charge(unsigned int payload)
{
	return payload < 1536 ? 3072 : (payload + 256) / 4096 * 4096 + 4608;
}

/* Restates a burst that was worked out for a jumbo payload in packets of the agreed one. */
static inline unsigned int packet_burst_for(unsigned int agreed, unsigned int payload,
					    unsigned int burst)
{
	return weir_is_jumbo(payload) ? burst * packet_charge(payload) / packet_charge(agreed) :
					burst;
}

/* Half the slots hold more bytes of jumbo payloads than all do of others, and spare the caches. */
static inline unsigned int packet_window_for(unsigned int payload, unsigned int window)
{
	return weir_is_jumbo(payload) ? MAX(window / 2, 1) : window;
}

/* What comes before a payload, from the IP header on. */
unsigned int packet_headers_for(int family);
/* The largest payload that an MTU allows. */
unsigned int packet_payload_for(int family, unsigned int mtu);

void packet_init(struct weir_hdr *hdr, const struct session *session, enum weir_kind kind);
/* Writes the integrity check. length includes the header. */
void packet_seal(struct weir_hdr *hdr, size_t length);
/* Whether the packet is whole and for this member. May clear its check field. */
bool packet_accept(struct weir_hdr *hdr, size_t length, const struct session *session);
