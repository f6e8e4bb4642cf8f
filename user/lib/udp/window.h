/* SPDX-License-Identifier: MIT */
/*
 * A member's side of one box's slots. Each has one round in flight, kept until its result comes.
 *
 * A late result usually means a late peer, and sending the payload again would waste the link. So
 * the window first asks with a short poll. It sends a packet again only if the box says that it
 * lacks it, or that the round is complete and so the result was lost.
 *
 * New rounds wait for the congestion window, in the order in which their slots came free. That
 * order is nearly the same on all ranks. Where it is not, ranks can fill their windows with
 * different slots and wait for each other. The answer to a poll then shows that the network is
 * empty, which lets more packets go.
 */
#pragma once

#include <stdint.h>
#include <sys/queue.h>
#include <sys/uio.h>

#include "common/packet.h"
#include "lib/base/missing_ranks.h"
#include "lib/udp/batches.h"
#include "lib/udp/idle_poll.h"
#include "lib/udp/poll_timer.h"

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
	struct poll_packet poll;
	size_t length; /* of the packet */
	size_t result_length;
	__u32 seq;
	bool abstains;	/* its values are all zero, so it sends a header alone */
	bool fetching;	/* the round is complete, and the packet is sent only to get its result */
	__u8 tag;	/* changes with each send, so that only the latest poll's answer counts */
	bool polled;	/* in this round, so the time of its result is not a round trip */
	uint64_t order; /* the window's count of sends at this slot's last packet or poll */
	uint64_t packet_order; /* the same, as of its last packet */
	uint64_t sent_ns;
	unsigned int losses; /* how many statuses in a row showed its packet or result lost */
	uint64_t first_loss_ns;
	struct named_ranks missing; /* according to the last status */
};

struct slot_list {
	TAILQ_HEAD(, window_slot) head;
	unsigned int count;
};

struct window {
	struct session session;
	struct window_slot *slots;
	void *packets;
	unsigned int count;
	unsigned int used_slots, longest_batch; /* see window_use() */
	unsigned int batch_slots; /* see batches.h; 0 unless the box takes batches whole */

	struct slot_list fresh, due, waiting; /* each oldest first */
	struct congestion congestion;

	size_t longest_payload; /* of the data rounds since an opening last found it idle */
	struct batch_cut batch; /* what is left of the one that is being sent */

	uint64_t sends, retransmissions; /* not counting polls */
	uint64_t departed;		 /* so many sends are known to have left the network */
	uint64_t newest_answered;	 /* the latest order that got an answer */
	uint64_t run_polled_ns;		 /* see poll_overtaken() */
	struct poll_timer timer;
	uint64_t timeout_ns;
	uint64_t progress_ns; /* the last result, or the call's start */
	uint64_t heard_ns;    /* the last packet from the box */

	struct missing_ranks gone; /* the ranks that have aborted, died or left */
	struct idle_poll idle_poll;
	unsigned int unanswered;  /* how often the timer has polled since the box was last heard */
	bool held_back;		  /* the congestion window has kept a packet from going */
	bool shares_link;	  /* with other stripes */
	bool watching, watch_due; /* see window_watch() */
	bool starting;		  /* a round has been submitted after none was in flight */

	bool abandoned; /* some member has gone to its standby */
	bool lost_box;	/* another box of the tree has died, and cut its ranks off */
	bool refused;	/* the box's host has refused a packet since it was last heard */
	bool blocked;	/* for a whole lease, a round's polls got through and its packets did not */
	bool forgotten; /* the box no longer knows this member */
};

int window_init(struct window *window, const struct session *session, unsigned int timeout_ms);
void window_free(struct window *window);

/* Says that only the first so many data slots will have rounds, and limits their batches. */
void window_use(struct window *window, unsigned int slots, unsigned int longest_batch);

/* The packet for a slot's next round. Fill in its direction, meta and payload, then submit it. */
struct weir_hdr *window_prepare(struct window *window, unsigned int index, enum weir_lanes lanes);
/* The packet's direction decides whether this member sends that payload, receives it, or both. */
void window_submit(struct window *window, unsigned int index, size_t payload_length);

/* Waits for the next opening's result with no call to make yet. */
void window_await_opening(struct window *window);

/* Polls the next opening, with no round in flight, to learn whether the box is still of use. */
void window_watch(struct window *window, uint64_t now);
/* Leaves a time in which this process was stopped out of the window's timeouts. */
void window_skip(struct window *window, uint64_t stopped_ns, uint64_t now);

/*
 * Hands out up to max packets to send. It begins no batch that would not fit, so more may be due if
 * it leaves room for fewer than WEIR_MAX_BATCH. They are valid until the next window_receive(). */
size_t window_take(struct window *window, struct iovec *packets, size_t max, uint64_t now);

/*
 * Takes any packet, and says whether it is the result that ends its slot's round. A result that is
 * shorter than the slot's result_length stands for all zeros.
 */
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

/* The rest is for window.c and window_send.c alone. */

static inline void window_note_progress(struct window *window, uint64_t now)
{
	window->starting = false;
	window->progress_ns = now;
	window->timer.backoff = 0;
	poll_timer_arm(&window->timer, &window->congestion, window->timeout_ns, now);
}

static inline struct slot_list *slot_list_for(struct window *window, enum slot_state state)
{
	if (state == SLOT_IDLE)
		return NULL;
	if (state == SLOT_FRESH)
		return &window->fresh;
	return state == SLOT_WAITING ? &window->waiting : &window->due;
}

static inline void slot_move(struct window *window, struct window_slot *slot, enum slot_state state)
{
	struct slot_list *from = slot_list_for(window, slot->state),
			 *to = slot_list_for(window, state);

	if (from) {
		TAILQ_REMOVE(&from->head, slot, peers);
		from->count--;
	}
	if (to) {
		TAILQ_INSERT_TAIL(&to->head, slot, peers);
		to->count++;
	}
	slot->state = state;
}

/* An opening is always sealed, since its result shows whether the box is still on the TC path. */
static inline void slot_seal(const struct window *window, struct window_slot *slot)
{
	if (window->session.in_memory && window->batch_slots &&
	    slot->packet->slot != WEIR_OPENING_SLOT)
		slot->packet->check = WEIR_UNCHECKED;
	else
		packet_seal(slot->packet, slot->length);
}
