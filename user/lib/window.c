// SPDX-License-Identifier: MIT
#include "lib/window.h"

#include "common/error.h"
#include "common/ranks.h"
#include "common/util.h"

#define MIN_RETRY_NS	 (1 * NS_PER_MS)
#define FIRST_RETRY_NS	 (5 * NS_PER_MS)
#define SLOWEST_RETRY_NS (100 * NS_PER_MS)
#define MAX_BACKOFF	 10
/* A stall is usually a slow peer, so it starts with few polls, and they double as it lasts. */
#define FIRST_POLLS 2
/* A result may overtake this many earlier ones before they are suspect. */
#define REORDERING 3
/* Packets cost less in batches, so they wait for room for this many, or a quarter of the window. */
#define BATCH 32

int window_init(struct window *window, const struct session *session, unsigned int timeout_ms)
{
	size_t packet_size = sizeof(struct weir_hdr) + session->payload;

	*window = (struct window){
		.session = *session,
		.count = 1 + session->window,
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

static void sample_round_trip(struct window *window, uint64_t sample)
{
	uint64_t srtt = window->srtt_ns;

	/* A longer one is a pause of this process or a peer, not the path. */
	sample = MIN(sample, NS_PER_S / 2);
	congestion_sample(&window->congestion, sample);
	if (!srtt) {
		window->srtt_ns = sample;
		window->rttvar_ns = sample / 2;
		return;
	}
	window->rttvar_ns = (3 * window->rttvar_ns + MAX(sample, srtt) - MIN(sample, srtt)) / 4;
	window->srtt_ns = (7 * srtt + sample) / 8;
}

static void arm_timer(struct window *window, uint64_t now)
{
	uint64_t wait = window->srtt_ns ? window->srtt_ns + 4 * window->rttvar_ns : FIRST_RETRY_NS;

	wait = MAX(wait, MIN_RETRY_NS) << window->backoff;
	wait = MIN(wait, MAX(SLOWEST_RETRY_NS, 2 * window->srtt_ns));
	/* Several polls must fit in the timeout, or its error could not say who is missing. */
	window->poll_at_ns = now + MIN(wait, window->timeout_ns / 8);
}

void window_start_call(struct window *window, uint64_t now)
{
	window->progress_ns = now;
	window->backoff = 0;
	arm_timer(window, now);
}

static struct slot_list *list_for(struct window *window, enum slot_state state)
{
	if (state == SLOT_IDLE)
		return NULL;
	if (state == SLOT_FRESH)
		return &window->fresh;
	return state == SLOT_WAITING ? &window->waiting : &window->due;
}

static void move(struct window *window, struct window_slot *slot, enum slot_state state)
{
	struct slot_list *from = list_for(window, slot->state), *to = list_for(window, state);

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

void window_submit(struct window *window, unsigned int index, size_t payload_length)
{
	struct window_slot *slot = &window->slots[index];
	uint64_t self = RANK_BIT(window->session.rank);
	__u8 route = slot->packet->route;

	slot->length = sizeof(struct weir_hdr) + (weir_senders(route) & self ? payload_length : 0);
	slot->result_length =
		sizeof(struct weir_hdr) + (weir_receivers(route) & self ? payload_length : 0);
	slot->polled = slot->fetching = false;
	slot->missing = 0;
	packet_seal(slot->packet, slot->length);
	move(window, slot, index == WEIR_OPENING_SLOT ? SLOT_URGENT : SLOT_FRESH);
}

static struct iovec build_poll(const struct window *window, struct window_slot *slot)
{
	packet_init(&slot->poll, &window->session, WEIR_KIND_POLL);
	slot->poll.slot = slot - window->slots;
	slot->poll.seq = slot->seq;
	slot->poll.tag = slot->tag;
	packet_seal(&slot->poll, sizeof(slot->poll));
	slot->polled = true;
	return (struct iovec){ &slot->poll, sizeof(slot->poll) };
}

static bool has_room(struct window *window)
{
	const struct session *session = &window->session;
	bool routed = TAILQ_FIRST(&window->fresh.head)->packet->route;
	uint64_t flying = MIN(window->sends - window->drained, window->waiting.count);
	unsigned int limit = congestion_limit(&window->congestion, window->srtt_ns,
					      routed ? session->copied_burst : session->burst);
	unsigned int batch = MIN(MIN(limit / 4, BATCH), window->fresh.count);

	window->held_back = flying + MAX(window->held_back ? batch : 1, 1) > limit;
	return !window->held_back;
}

static struct window_slot *next_to_send(struct window *window)
{
	if (window->due.count)
		return TAILQ_FIRST(&window->due.head);
	return window->fresh.count && has_room(window) ? TAILQ_FIRST(&window->fresh.head) : NULL;
}

size_t window_take(struct window *window, struct iovec *packets, size_t max, uint64_t now)
{
	struct window_slot *slot;
	size_t taken = 0;

	while (taken < max && (slot = next_to_send(window))) {
		bool whole = slot->state != SLOT_SUSPECT;

		move(window, slot, SLOT_WAITING);
		slot->tag += whole;
		slot->order = window->sends += whole;
		slot->packet_order = whole ? slot->order : slot->packet_order;
		slot->sent_ns = now;
		packets[taken++] = whole ? (struct iovec){ slot->packet, slot->length } :
					   build_poll(window, slot);
	}
	return taken;
}

static struct fate fate_of(const struct window *window, uint64_t order)
{
	return (struct fate){ order, window->sends, window->srtt_ns };
}

void window_note_mark(struct window *window)
{
	congestion_marked(&window->congestion, fate_of(window, window->drained));
}

/* The box cannot grow a packet, and sends back as much as it gets. */
static void become_carrier(struct window_slot *slot)
{
	slot->fetching = true;
	if (slot->length == slot->result_length)
		return;
	slot->length = slot->result_length;
	memset(packet_payload(slot->packet), 0, slot->length - sizeof(struct weir_hdr));
	packet_seal(slot->packet, slot->length);
}

static void take_status(struct window *window, struct window_slot *slot,
			const struct weir_hdr *packet, uint64_t now)
{
	const struct weir_status *status = &packet->meta.status;
	uint64_t self = RANK_BIT(window->session.rank);

	if (packet->flags & WEIR_FLAG_UNKNOWN) {
		window->forgotten = true;
		return;
	}
	/* This rank's own short packet has completed the round: nothing was lost. */
	if ((packet->flags & WEIR_FLAG_READY) && !slot->fetching && !slot->polled) {
		become_carrier(slot);
		move(window, slot, SLOT_URGENT);
		return;
	}
	/* It answers a poll from before the packet was last sent. */
	if (packet->tag != slot->tag)
		return;
	window->drained = MAX(window->drained, slot->order);
	if (slot->polled)
		congestion_sample_poll(&window->congestion, now - slot->sent_ns);
	/* A data result also waits for the other ranks, so a status only bounds its time. */
	if (now - slot->sent_ns > window->srtt_ns || packet->slot == WEIR_OPENING_SLOT)
		sample_round_trip(window, now - slot->sent_ns);
	slot->missing = status->missing & ~self;
	if (!(packet->flags & WEIR_FLAG_READY)) {
		window->gone.aborted |= status->aborted;
		window->gone.left |= status->left & slot->missing;
		window->gone.dead |= status->dead & slot->missing;
	}
	if ((packet->flags & WEIR_FLAG_READY) || (status->missing & self)) {
		/* This is loss, not a slow peer: suspect all that is older, and do not back off. */
		window->newest_answered = MAX(window->newest_answered, slot->order);
		window->backoff = 0;
		window->retransmissions++;
		congestion_lost(&window->congestion, fate_of(window, slot->packet_order));
		arm_timer(window, now);
		if (packet->flags & WEIR_FLAG_READY)
			become_carrier(slot);
		move(window, slot, SLOT_URGENT);
	}
}

static bool take_result(struct window *window, struct window_slot *slot,
			const struct weir_hdr *packet, size_t length, uint64_t now)
{
	if (length != slot->result_length && !(packet->flags & WEIR_FLAG_CONFLICT))
		return false;
	if (!slot->polled && !slot->fetching) {
		window->newest_answered = MAX(window->newest_answered, slot->order);
		/* An opening waits for the last rank to make the call. */
		if (packet->slot != WEIR_OPENING_SLOT)
			sample_round_trip(window, now - slot->sent_ns);
	}
	/* The result of a packet that was sent again may be for its first copy. */
	if (!slot->polled)
		window->drained = MAX(window->drained, slot->order);
	if (packet->flags & WEIR_FLAG_MARKED)
		congestion_marked(&window->congestion, fate_of(window, slot->packet_order));
	congestion_delivered(&window->congestion, fate_of(window, slot->packet_order),
			     window->held_back);
	move(window, slot, SLOT_IDLE);
	slot->seq++;
	window_start_call(window, now);
	return true;
}

bool window_receive(struct window *window, struct weir_hdr *packet, size_t length, uint64_t now)
{
	struct window_slot *slot;

	if (!packet_accept(packet, length, &window->session) || packet->slot >= window->count)
		return false;
	window->heard_ns = now;
	slot = &window->slots[packet->slot];
	if (slot->state == SLOT_IDLE || slot->state == SLOT_FRESH || packet->seq != slot->seq)
		return false;
	if (packet->prefix.kind == WEIR_KIND_STATUS)
		take_status(window, slot, packet, now);
	return packet->prefix.kind == WEIR_KIND_RESULT &&
	       take_result(window, slot, packet, length, now);
}

static uint64_t missing_ranks(const struct window *window)
{
	uint64_t missing = 0;

	for (unsigned int i = 0; i < window->count; i++)
		if (window->slots[i].state != SLOT_IDLE)
			missing |= window->slots[i].missing;
	return missing;
}

static int explain_timeout(const struct window *window, uint64_t now)
{
	unsigned long long ms = window->timeout_ns / NS_PER_MS;
	uint64_t missing = missing_ranks(window);

	if (now - window->heard_ns > window->timeout_ns / 2)
		return fail(ETIMEDOUT, "no progress for %llu ms, and the middlebox does not answer",
			    ms);
	if (!missing)
		return fail(
			ETIMEDOUT,
			"no progress for %llu ms: the middlebox answers polls, but full packets are lost; has the path's MTU shrunk?",
			ms);
	return fail(ETIMEDOUT, "no progress for %llu ms, waiting for %s", ms,
		    ranks_text(missing).text);
}

static int explain_departure(const struct window *window, uint64_t ranks, const char *what)
{
	uint64_t others = missing_ranks(window) & ~ranks;

	if (!others)
		return fail(ECONNRESET, "%s %s", ranks_text(ranks).text, what);
	return fail(ECONNRESET, "%s %s; also waiting for %s", ranks_text(ranks).text, what,
		    ranks_text(others).text);
}

static int check_failure(const struct window *window, uint64_t now)
{
	if (window->forgotten)
		return fail(
			ECONNRESET,
			"the middlebox no longer knows this rank: its job was deleted, or its lease ran out");
	if (window->gone.aborted)
		return fail(ECANCELED, "%s aborted the job", ranks_text(window->gone.aborted).text);
	if (window->gone.dead)
		return explain_departure(window, window->gone.dead, "died or lost its connection");
	if (window->gone.left)
		return explain_departure(window, window->gone.left,
					 "closed the job without finishing this call");
	if (now - window->progress_ns >= window->timeout_ns)
		return explain_timeout(window, now);
	return 0;
}

/* When the oldest round becomes suspect for having been overtaken. */
static uint64_t suspect_at(const struct window *window)
{
	const struct window_slot *oldest = TAILQ_FIRST(&window->waiting.head);

	if (!oldest || oldest->order + REORDERING >= window->newest_answered)
		return UINT64_MAX;
	return oldest->sent_ns + window->srtt_ns + window->srtt_ns / 4;
}

static void poll_oldest(struct window *window)
{
	move(window, TAILQ_FIRST(&window->waiting.head), SLOT_SUSPECT);
}

int window_tick(struct window *window, uint64_t now)
{
	while (now >= suspect_at(window))
		poll_oldest(window);
	if (now >= window->poll_at_ns) {
		for (int i = 0; i < FIRST_POLLS << window->backoff && window->waiting.count; i++)
			poll_oldest(window);
		window->backoff = MIN(window->backoff + 1, MAX_BACKOFF);
		arm_timer(window, now);
	}
	return check_failure(window, now);
}

uint64_t window_deadline(const struct window *window)
{
	return MIN(MIN(window->poll_at_ns, suspect_at(window)),
		   window->progress_ns + window->timeout_ns);
}
