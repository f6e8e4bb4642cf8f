// SPDX-License-Identifier: MIT
#include "lib/udp/window.h"

#include "common/error.h"
#include "common/ranks.h"
#include "common/util.h"

/* A stall usually means a slow peer, so few slots are polled at first, and then twice as many. */
#define FIRST_POLLS 2
/* A round is polled early once the result of a packet sent this many after it has come. */
#define REORDERING 3
/* Zeros up to this size are sent anyway: a bare header that completes a round costs a trip more. */
#define WORTH_SKIPPING 512
/* More losses in a row than chance gives, so a pause between two of them proves nothing. */
#define HOPELESS_LOSSES 100
/* The loss rate stays above the first for some 500 packets after a loss. */
#define SOME_LOSS   1e-4
#define MOSTLY_LOSS 0.5

int window_init(struct window *window, const struct session *session, unsigned int timeout_ms)
{
	size_t packet_size = sizeof(struct weir_hdr) + session->payload;

	*window = (struct window){
		.session = *session,
		.count = 1 + session->window,
		.used_slots = session->window,
		.longest_batch = WEIR_MAX_BATCH,
		.timeout_ns = timeout_ms * NS_PER_MS,
	};
	window->slots = calloc(window->count, sizeof(*window->slots));
	window->packets = aligned_alloc(WEIR_LINE, window->count * packet_size);
	if (!window->slots || !window->packets) {
		window_free(window);
		return fail(ENOMEM, "out of memory");
	}
	for (unsigned int i = 0; i < window->count; i++)
		window->slots[i].packet = window->packets + i * packet_size;
	TAILQ_INIT(&window->fresh.head);
	TAILQ_INIT(&window->due.head);
	TAILQ_INIT(&window->waiting.head);
	congestion_init(&window->congestion, session);
	return 0;
}

void window_free(struct window *window)
{
	free(window->slots);
	free(window->packets);
	*window = (struct window){ 0 };
}

static void size_batches(struct window *window, bool by_tc)
{
	window->batch_slots =
		by_tc ? slots_in_batch(window->used_slots,
				       window->longest_payload ?: window->session.payload,
				       window->longest_batch) :
			0;
}

void window_use(struct window *window, unsigned int slots, unsigned int longest_batch)
{
	window->used_slots = MAX(slots, 1);
	window->longest_batch = longest_batch;
	size_batches(window, window->batch_slots);
}

struct weir_hdr *window_prepare(struct window *window, unsigned int index, enum weir_lanes lanes)
{
	struct window_slot *slot = &window->slots[index];

	packet_init(slot->packet, &window->session,
		    index == WEIR_OPENING_SLOT ? WEIR_KIND_OPEN : WEIR_KIND_DATA);
	slot->packet->slot = index;
	slot->packet->seq = slot->seq;
	slot->packet->lanes = lanes;
	return slot->packet;
}

/* Whether a header can stand for a payload of zeros. */
static bool can_abstain(const struct weir_hdr *packet, size_t length)
{
	const weir_word *words = packet_payload(packet);

	return packet->prefix.kind == WEIR_KIND_DATA && packet->route == WEIR_ROUTE_ALL &&
	       length > WORTH_SKIPPING && !words[0] &&
	       !memcmp(words, words + 1, length - sizeof(*words));
}

/* Some precisions fill only a part of a large payload. More of their packets then fit a batch. */
static void follow_payload(struct window *window, unsigned int index, size_t payload_length)
{
	const bool opens = index == WEIR_OPENING_SLOT;

	if (opens ? window_is_busy(window) : payload_length <= window->longest_payload)
		return;
	window->longest_payload = opens ? 0 : payload_length;
	size_batches(window, window->batch_slots);
}

void window_submit(struct window *window, unsigned int index, size_t payload_length)
{
	struct window_slot *slot = &window->slots[index];
	uint64_t self = RANK_BIT(window->session.seat);
	__u8 route = slot->packet->route;

	if (weir_member_flags(route) & WEIR_FLAG_STANDBY) {
		idle_poll_name_arrivals(&window->idle_poll, slot->packet, payload_length);
		return;
	}
	window->starting |= !window_is_busy(window);
	follow_payload(window, index, payload_length);
	slot->abstains = can_abstain(slot->packet, payload_length);
	slot->length = sizeof(struct weir_hdr) +
		       ((weir_senders(route) & self) && !slot->abstains ? payload_length : 0);
	slot->result_length =
		sizeof(struct weir_hdr) + (weir_receivers(route) & self ? payload_length : 0);
	slot->polled = slot->fetching = false;
	slot->losses = 0;
	slot->missing = (struct named_ranks){ 0 };
	slot_seal(window, slot);
	slot_move(window, slot, index == WEIR_OPENING_SLOT ? SLOT_URGENT : SLOT_FRESH);
}

void window_await_opening(struct window *window)
{
	idle_poll_start(&window->idle_poll);
}

void window_watch(struct window *window, uint64_t now)
{
	window->progress_ns = window->progress_ns ?: now;
	window->watching = window->watch_due = true;
	window->unanswered++;
}

void window_skip(struct window *window, uint64_t stopped_ns, uint64_t now)
{
	window->progress_ns = MIN(window->progress_ns + stopped_ns, now);
	window->heard_ns = MIN(window->heard_ns + stopped_ns, now);
}

static struct packet_outcome outcome_of(const struct window *window, uint64_t order)
{
	return (struct packet_outcome){ order, window->sends, window->timer.srtt_ns };
}

void window_note_mark(struct window *window)
{
	congestion_marked(&window->congestion, outcome_of(window, window->departed));
}

/* The box cannot grow a packet, so to get a result again the member must send one as long. */
static void fetch_result(struct window_slot *slot)
{
	slot->fetching = true;
	if (slot->length == slot->result_length)
		return;
	slot->length = slot->result_length;
	memset(packet_payload(slot->packet), 0, slot->length - sizeof(struct weir_hdr));
}

static void note_missing(struct window *window, struct window_slot *slot,
			 const struct weir_hdr *packet, size_t length)
{
	missing_ranks_read_status(&window->gone, packet, length, window->session.seat);
	slot->missing = window->gone.by_cause[WEIR_CAUSE_MISSING];
}

/* Notices a path that carries short polls but loses every full packet, as when its MTU shrinks. */
static void count_loss(struct window *window, struct window_slot *slot, bool lost, uint64_t now)
{
	if (!slot->losses)
		slot->first_loss_ns = now;
	slot->losses = lost ? slot->losses + 1 : 0;
	window->blocked |= slot->losses > HOPELESS_LOSSES &&
			   now - slot->first_loss_ns > window->session.lease_ms * NS_PER_MS;
}

static void take_status(struct window *window, struct window_slot *slot,
			const struct weir_hdr *packet, size_t length, uint64_t now)
{
	const struct weir_status *status = &packet->meta.status;
	uint64_t self = RANK_BIT(window->session.seat);
	bool lost;

	window->abandoned |= packet->flags & WEIR_FLAG_MOVED;
	window->lost_box |= packet->flags & WEIR_FLAG_LOST_BOX;
	if (packet->flags & WEIR_FLAG_UNKNOWN) {
		window->forgotten = true;
		return;
	}
	if (slot->state == SLOT_IDLE) {
		note_missing(window, slot, packet, length);
		/* With no call waiting, a silent rank may yet come back in time. */
		if (!window->idle_poll.active)
			window->gone.by_cause[WEIR_CAUSE_DEAD] = (struct named_ranks){ 0 };
		return;
	}
	/* Not a loss: the box has only a header in which to send the values on, up or down. */
	if ((packet->flags & WEIR_FLAG_READY) && !slot->polled) {
		fetch_result(slot);
		slot_seal(window, slot);
		slot_move(window, slot, SLOT_URGENT);
		return;
	}
	/* It answers a poll from before the packet was last sent, so it is out of date. */
	if (packet->tag != slot->tag)
		return;
	window->departed = MAX(window->departed, slot->order);
	if (slot->polled)
		congestion_sample_poll(&window->congestion, now - slot->sent_ns);
	/* Data results also wait for other ranks, so a status is only a lower bound for them. */
	if (now - slot->sent_ns > window->timer.srtt_ns || packet->slot == WEIR_OPENING_SLOT)
		poll_timer_sample(&window->timer, &window->congestion, now - slot->sent_ns);
	note_missing(window, slot, packet, length);
	lost = (packet->flags & WEIR_FLAG_READY) || (status->missing & self);
	count_loss(window, slot, lost, now);
	if (lost) {
		/* This is loss, so poll all older rounds and do not back off. */
		window->newest_answered = MAX(window->newest_answered, slot->order);
		window->timer.backoff = 0;
		window->retransmissions++;
		poll_timer_arm(&window->timer, &window->congestion, window->timeout_ns, now);
		/* A result may yet come, from another of the box's CPUs: see learn_from(). */
		if (packet->flags & WEIR_FLAG_READY)
			fetch_result(slot);
		if (status->missing & self)
			congestion_lost(&window->congestion,
					outcome_of(window, slot->packet_order));
		/* The want of a check may be why it was lost, and surely is if most packets are. */
		window->session.in_memory &= window->congestion.loss_rate < MOSTLY_LOSS;
		packet_seal(slot->packet, slot->length);
		slot_move(window, slot, SLOT_URGENT);
	}
}

static bool asks_for_assignment(const struct window_slot *slot)
{
	return slot->state != SLOT_IDLE &&
	       (weir_member_flags(slot->packet->route) & WEIR_FLAG_QUORUM);
}

/* Whether a result has the length that the slot expects. The engine relies on this check. */
static bool fits(const struct window *window, const struct window_slot *slot,
		 const struct weir_hdr *result, size_t length)
{
	bool opening = result->slot == WEIR_OPENING_SLOT;

	if (result->flags & WEIR_FLAG_CONFLICT)
		return opening && slot->state != SLOT_IDLE;
	if (result->flags & WEIR_FLAG_QUORUM)
		return opening && window->session.quorum &&
		       length == sizeof(*result) + packet_assignments_length(&window->session);
	return slot->state != SLOT_IDLE && !asks_for_assignment(slot) &&
	       (length == slot->result_length || (slot->abstains && length == sizeof(*result)));
}

static void learn_from(struct window *window, const struct window_slot *slot,
		       const struct weir_hdr *packet, uint64_t now)
{
	if (!slot->polled && !slot->fetching) {
		window->newest_answered = MAX(window->newest_answered, slot->order);
		/* An opening's time is not sampled, as it waits for the last rank's call. */
		if (packet->slot != WEIR_OPENING_SLOT)
			poll_timer_sample(&window->timer, &window->congestion, now - slot->sent_ns);
	}
	/* The result of a packet that was sent again may be for its first copy. */
	if (!slot->polled)
		window->departed = MAX(window->departed, slot->order);
	/* A round's one sender may fetch its header before the values have gone out to anyone. */
	if (slot->fetching && slot->polled && (packet->flags & WEIR_FLAG_READY) &&
	    slot->result_length > sizeof(*packet))
		congestion_lost(&window->congestion, outcome_of(window, slot->packet_order));
	if (packet->flags & WEIR_FLAG_MARKED)
		congestion_marked(&window->congestion, outcome_of(window, slot->packet_order));
	congestion_delivered(&window->congestion, outcome_of(window, slot->packet_order),
			     window->held_back);
}

static bool take_result(struct window *window, struct window_slot *slot,
			const struct weir_hdr *packet, size_t length, uint64_t now)
{
	if (!fits(window, slot, packet, length))
		return false;
	if (slot->state != SLOT_IDLE)
		learn_from(window, slot, packet, now);
	if (!packet->by_tc != !window->batch_slots)
		size_batches(window, packet->by_tc);
	slot_move(window, slot, SLOT_IDLE);
	slot->seq++;
	window->idle_poll.active &= packet->slot != WEIR_OPENING_SLOT;
	window_note_progress(window, now);
	return true;
}

bool window_receive(struct window *window, struct weir_hdr *packet, size_t length, uint64_t now)
{
	struct window_slot *slot;

	if (!packet_accept(packet, length, &window->session) || packet->slot >= window->count)
		return false;
	window->refused =
		packet->prefix.kind == WEIR_KIND_STATUS && (packet->flags & WEIR_FLAG_DETACHED);
	if (window->refused)
		return false;
	window->heard_ns = now;
	window->unanswered = 0;
	slot = &window->slots[packet->slot];
	if (slot->state == SLOT_FRESH || packet->seq != slot->seq ||
	    (slot->state == SLOT_IDLE && (packet->slot != WEIR_OPENING_SLOT ||
					  !(window->idle_poll.active || window->watching))))
		return false;
	if (packet->prefix.kind == WEIR_KIND_STATUS)
		take_status(window, slot, packet, length, now);
	return packet->prefix.kind == WEIR_KIND_RESULT &&
	       take_result(window, slot, packet, length, now);
}

static bool is_lossy(const struct window *window)
{
	return window->congestion.loss_rate > SOME_LOSS;
}

/* When the oldest round is to be polled because later ones have overtaken it. */
static uint64_t suspect_at(const struct window *window)
{
	const struct window_slot *oldest = TAILQ_FIRST(&window->waiting.head);
	uint64_t wait = window->timer.srtt_ns ?: MIN_RETRY_NS;

	if (!oldest || oldest->order + REORDERING >= window->newest_answered)
		return UINT64_MAX;
	/*
	 * With one sender, the last member to arrive may have to fetch the result for all. With
	 * stripes, members serve the boxes in different orders, and the others keep the link busy.
	 */
	if ((oldest->packet->route & WEIR_ROUTE_FROM) || (window->shares_link && !is_lossy(window)))
		wait *= 4;
	else
		wait += wait / 4;
	return MAX(oldest->sent_ns, is_lossy(window) ? 0 : window->run_polled_ns) + wait;
}

static void poll_oldest(struct window *window)
{
	slot_move(window, TAILQ_FIRST(&window->waiting.head), SLOT_SUSPECT);
}

/*
 * When a whole run of packets is overtaken, a rank has mostly just sent its batches in another
 * order. So only the run's last is polled, unless packets are being lost.
 */
static void poll_overtaken(struct window *window, uint64_t now)
{
	struct window_slot *first = TAILQ_FIRST(&window->waiting.head), *last = first, *next;

	while ((next = TAILQ_NEXT(last, peers)) && next->order == last->order + 1 &&
	       next->order < window->newest_answered)
		last = next;
	if (last->order < first->order + REORDERING || is_lossy(window)) {
		poll_oldest(window);
		return;
	}
	slot_move(window, last, SLOT_SUSPECT);
	window->run_polled_ns = now;
}

void window_tick(struct window *window, uint64_t now)
{
	if (window->starting)
		window_note_progress(window, now);
	while (now >= suspect_at(window))
		poll_overtaken(window, now);
	if (now >= window->timer.due_ns) {
		for (int i = 0; i < FIRST_POLLS << window->timer.backoff && window->waiting.count;
		     i++)
			poll_oldest(window);
		window->timer.backoff = MIN(window->timer.backoff + 1, MAX_BACKOFF);
		window->unanswered += window_is_busy(window);
		poll_timer_arm(&window->timer, &window->congestion, window->timeout_ns, now);
	}
}

uint64_t window_deadline(const struct window *window)
{
	uint64_t due = window->idle_poll.active ? window->idle_poll.due_ns : UINT64_MAX;

	if (!window_is_busy(window))
		return due;
	return MIN(MIN(window->timer.due_ns, suspect_at(window)),
		   MIN(window->progress_ns + window->timeout_ns, due));
}
