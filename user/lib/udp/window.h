/* SPDX-License-Identifier: MIT */
/*
 * A worker's side of the slots: one round in flight in each, repeated until its result comes. It
 * knows nothing of sockets or clocks, so that a test can be its network.
 *
 * A late result usually means a late peer, and sending the payload again would waste the link. So
 * the window first asks with a short poll, and sends again only what the box says it lacks or has
 * answered.
 *
 * New rounds wait for the congestion window, in the order that their slots came free. That is
 * nearly the same on all ranks. Where it is not, and ranks wait for each other, the answer to a
 * poll shows that the network is empty, and lets more go.
 */
#pragma once

#include <stdint.h>
#include <sys/queue.h>
#include <sys/uio.h>

#include "common/packet.h"
#include "lib/base/missing_ranks.h"
#include "lib/udp/congestion.h"
#include "lib/udp/idle_poll.h"

enum slot_state {
	SLOT_IDLE,
	SLOT_FRESH,   /* its packet waits for the congestion window */
	SLOT_URGENT,  /* its packet is due: an opening, or one to be sent again */
	SLOT_SUSPECT, /* a poll is due */
	SLOT_WAITING,
};

struct window_slot {
	TAILQ_ENTRY(window_slot) peers;
	enum slot_state state;
	struct weir_hdr *packet;
	struct {
		struct weir_hdr hdr;
		struct weir_trail trail;
	} poll;
	size_t length; /* of the packet */
	size_t result_length;
	__u32 seq;
	bool abstains;	/* its values are all zero, so it sends a header alone */
	bool fetching;	/* the round is complete, and the packet is only a carrier for its result */
	__u8 tag;	/* changes with each send, so that only the latest poll's answer counts */
	bool polled;	/* in this round, so its result says nothing of the round trip */
	uint64_t order; /* the window's sends, as of its last packet or poll */
	uint64_t packet_order; /* the same, as of its last packet */
	uint64_t sent_ns;
	unsigned int losses; /* of its packet or its result, with no better news between */
	uint64_t first_loss_ns;
	struct suspects missing; /* by the last status */
};

struct slot_list {
	TAILQ_HEAD(, window_slot) head;
	unsigned int count;
};

struct window {
	struct session session;
	struct window_slot *slots;
	unsigned int count;
	void *packets;

	struct slot_list fresh, due, waiting; /* each oldest first */
	struct congestion congestion;
	bool held_back; /* the congestion window has kept a packet from going */

	uint64_t sends, retransmissions; /* not counting polls */
	uint64_t drained;		 /* so many sends are known to have left the network */
	uint64_t newest_answered;	 /* rounds well before this order are suspect */
	uint64_t srtt_ns, rttvar_ns;
	uint64_t timeout_ns;
	uint64_t progress_ns; /* the last result, or the call's start */
	uint64_t heard_ns;    /* the last packet from the box */
	uint64_t poll_at_ns;
	unsigned int backoff;

	struct idle_poll beacon;
	bool watching, watch_due; /* see window_watch() */
	bool starting;		  /* a round has been submitted after none was in flight */

	struct missing_ranks gone; /* ranks that the rounds in flight cannot do without */
	unsigned int unanswered;   /* timer polls since the box was last heard */
	bool abandoned;		   /* some member has gone to its standby */
	bool refused;	/* since it was last heard, its host or controller has refused a packet */
	bool blocked;	/* for a lease some round's polls have got through, and its packets not */
	bool forgotten; /* the box no longer knows this member */
};

int window_init(struct window *window, const struct session *session, unsigned int timeout_ms);
void window_free(struct window *window);

/* The packet for a slot's next round: fill in its route, meta and payload, then submit it. */
struct weir_hdr *window_prepare(struct window *window, unsigned int index, enum weir_lanes lanes);
/* payload_length is the round's. The route says whether this rank sends that much, or gets it. */
void window_submit(struct window *window, unsigned int index, size_t payload_length);

/* Waits for the next opening's result with no call to make yet. */
void window_await_opening(struct window *window);

/* Polls the next opening, with no round in flight, to learn whether the box is still of use. */
void window_watch(struct window *window, uint64_t now);
/* Leaves a time in which this process was stopped out of the window's timeouts. */
void window_skip(struct window *window, uint64_t stopped_ns, uint64_t now);

/* Hands out up to max packets to send. They are valid until the next window_receive(). */
size_t window_take(struct window *window, struct iovec *packets, size_t max, uint64_t now);

/* Takes in any packet. Returns true if it is a result that ends its slot's round. One that is
 * shorter than the slot's result_length is of all zeros. */
bool window_receive(struct window *window, struct weir_hdr *packet, size_t length, uint64_t now);

/* A packet from the box bore an ECN mark. */
void window_note_mark(struct window *window);

/* Queues the polls that are due. Follow it with stall_check(), which decides when to give up. */
void window_tick(struct window *window, uint64_t now);
/* When to tick again if nothing arrives. */
uint64_t window_deadline(const struct window *window);

static inline bool window_is_busy(const struct window *window)
{
	return window->fresh.count || window->due.count || window->waiting.count;
}
