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

int window_init(struct window *window, const struct session *session, unsigned int timeout_ms)
{
	size_t packet_size = sizeof(struct weir_hdr) + session->payload;

	*window = (struct window){
		.session = *session,
		.count = 1 + session->window,
		.timeout_ns = timeout_ms * NS_PER_MS,
	};
	window->slots = calloc(window->count, sizeof(*window->slots));
	window->outbox = calloc(window->count, sizeof(*window->outbox));
	window->packets = aligned_alloc(WEIR_LINE, window->count * packet_size);
	if (!window->slots || !window->outbox || !window->packets) {
		window_free(window);
		return fail(ENOMEM, "out of memory");
	}
	for (unsigned int i = 0; i < window->count; i++)
		window->slots[i].packet = window->packets + i * packet_size;
	return 0;
}

void window_free(struct window *window)
{
	free(window->slots);
	free(window->outbox);
	free(window->packets);
	*window = (struct window){ 0 };
}

static void sample_round_trip(struct window *window, uint64_t sample)
{
	uint64_t srtt = window->srtt_ns;

	/* A longer one is a pause of this process or a peer, not the path. */
	sample = MIN(sample, NS_PER_S / 2);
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

static void enqueue(struct window *window, struct window_slot *slot, bool poll)
{
	if (!slot->packet_queued && !slot->poll_queued)
		window->outbox[(window->outbox_first + window->outbox_count++) % window->count] =
			slot - window->slots;
	if (poll)
		slot->poll_queued = true;
	else
		slot->packet_queued = true;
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
	enqueue(window, slot, false);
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

size_t window_take(struct window *window, struct iovec *packets, size_t max, uint64_t now)
{
	size_t taken = 0;

	for (; window->outbox_count && taken < max; window->outbox_count--) {
		struct window_slot *slot = &window->slots[window->outbox[window->outbox_first]];
		bool whole = slot->packet_queued;

		window->outbox_first = (window->outbox_first + 1) % window->count;
		slot->packet_queued = slot->poll_queued = false;
		if (!slot->length)
			continue;
		slot->tag += whole;
		slot->order = ++window->sends;
		slot->sent_ns = now;
		packets[taken++] = whole ? (struct iovec){ slot->packet, slot->length } :
					   build_poll(window, slot);
	}
	return taken;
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
		enqueue(window, slot, false);
		return;
	}
	/* It answers a poll from before the packet was last sent. */
	if (packet->tag != slot->tag)
		return;
	/* A data result also waits for the other ranks' packets, so a status only bounds its time.
	 */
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
		arm_timer(window, now);
		if (packet->flags & WEIR_FLAG_READY)
			become_carrier(slot);
		enqueue(window, slot, false);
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
	slot->length = 0;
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
	if (!slot->length || packet->seq != slot->seq)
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
		if (window->slots[i].length)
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

static bool is_overtaken(const struct window *window, const struct window_slot *slot, uint64_t now)
{
	return slot->order + REORDERING < window->newest_answered &&
	       now - slot->sent_ns > window->srtt_ns + window->srtt_ns / 4;
}

static bool is_waiting(const struct window_slot *slot)
{
	return slot->length && !slot->packet_queued && !slot->poll_queued;
}

static void poll_in_turn(struct window *window, unsigned int polls)
{
	for (unsigned int i = 0; i < window->count && polls; i++) {
		struct window_slot *slot = &window->slots[window->next_poll];

		window->next_poll = (window->next_poll + 1) % window->count;
		if (is_waiting(slot)) {
			enqueue(window, slot, true);
			polls--;
		}
	}
}

int window_tick(struct window *window, uint64_t now)
{
	for (unsigned int i = 0; i < window->count; i++)
		if (is_waiting(&window->slots[i]) && is_overtaken(window, &window->slots[i], now))
			enqueue(window, &window->slots[i], true);
	if (now >= window->poll_at_ns) {
		poll_in_turn(window, FIRST_POLLS << window->backoff);
		window->backoff = MIN(window->backoff + 1, MAX_BACKOFF);
		arm_timer(window, now);
	}
	return check_failure(window, now);
}

uint64_t window_deadline(const struct window *window)
{
	return MIN(window->poll_at_ns, window->progress_ns + window->timeout_ns);
}
