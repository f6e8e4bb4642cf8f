// SPDX-License-Identifier: MIT
#include "lib/udp/stripes.h"

#include "common/error.h"
#include "common/util.h"

/*
 * A call's last batch must reach its box from every member before the results can start back, and
 * most links are idle meanwhile. So a batch holds only what a call moves in about this time. That
 * makes batches short where links are slow, and the CPUs then have the time for more of them.
 */
#define BATCH_US       500
#define SHORTEST_BATCH 4

static bool is_weighted(const struct stripes *stripes)
{
	return stripes->rounds.session.weighted_stripes;
}

static unsigned int fixed_slots(const struct stripes *stripes)
{
	return is_weighted(stripes) && stripes->roles.has_standby;
}

static bool is_metered(const struct stripes *stripes, unsigned int slot)
{
	return is_weighted(stripes) && slot > fixed_slots(stripes);
}

static struct weir_report *report_in(const struct stripes *stripes, const struct weir_hdr *packet,
				     size_t payload_length)
{
	return packet_payload(packet) + payload_length -
	       packet_report_length(&stripes->rounds.session);
}

static struct weir_hdr *prepare(struct rounds *rounds, unsigned int slot, enum weir_lanes lanes)
{
	const struct stripes *stripes = (struct stripes *)rounds;
	const struct row_slot *at = &stripes->row[slot];

	return window_prepare(&stripes->windows[at->stripe], at->slot, lanes);
}

static void submit(struct rounds *rounds, unsigned int slot, size_t payload_length)
{
	struct stripes *stripes = (struct stripes *)rounds;
	struct row_slot *at = &stripes->row[slot];
	struct window *window = &stripes->windows[at->stripe];
	struct weir_hdr *packet = window->slots[at->slot].packet;

	if (slot == WEIR_OPENING_SLOT) {
		stripes->has_report = !packet->route && packet->meta.opening.has_report;
		if (stripes->has_report)
			meter_report(&stripes->meter, stripes->roles.has_rank_0,
				     report_in(stripes, packet, payload_length), stripes->now);
	} else if (is_metered(stripes, slot)) {
		at->started_ns = stripes->now;
		meter_start_round(&stripes->meter, stripes->now);
	}
	if (packet->route & WEIR_ROUTE_KIND)
		packet->route ^= window->session.seat;
	window_submit(window, at->slot, payload_length);
}

static void await_opening(struct rounds *rounds)
{
	window_await_opening(((struct stripes *)rounds)->windows);
}

static void add_to_row(struct stripes *stripes, unsigned int stripe, unsigned int slot)
{
	stripes->row[++stripes->row_length] = (struct row_slot){ .stripe = stripe, .slot = slot };
	stripes->places[stripes->first_place[stripe] + slot - 1] = stripes->row_length;
}

/* The stripe that is furthest behind its share, or count if all have had theirs. */
static unsigned int next_turn(const struct stripes *stripes, const unsigned int *dealt)
{
	const unsigned int *slots = stripes->slots;
	unsigned int next = stripes->count;

	for (unsigned int i = 0; i < stripes->count; i++)
		if (dealt[i] < slots[i] &&
		    (next == stripes->count || dealt[i] * slots[next] < dealt[next] * slots[i]))
			next = i;
	return next;
}

/*
 * Boxes take turns of one slot, so that even a short call uses all their links, and which tree adds
 * a value does not depend on the window, which follows timing. Where hosts add, their CPUs are the
 * scarcer, so a turn is a whole batch, whose values are then neighbours in memory too.
 */
static void deal_turn(struct stripes *stripes, unsigned int stripe, unsigned int *dealt)
{
	const struct window *window = &stripes->windows[stripe];
	const unsigned int fixed = stripe ? 0 : fixed_slots(stripes);
	const unsigned int batch = slots_in_batch(
		window->used_slots, stripes->rounds.session.payload, stripes->longest_batch);

	do
		add_to_row(stripes, stripe, fixed + ++*dealt);
	while (stripes->roles.hosts && is_weighted(stripes) && *dealt < stripes->slots[stripe] &&
	       (fixed + *dealt) % batch);
}

static void make_row(struct stripes *stripes)
{
	unsigned int dealt[WEIR_MAX_STRIPES] = { 0 }, stripe;

	stripes->row_length = 0;
	if (fixed_slots(stripes))
		add_to_row(stripes, 0, 1);
	for (unsigned int i = 0; i < stripes->count; i++) {
		stripes->slots[i] = stripes->weights.at[i].slots;
		window_use(&stripes->windows[i], stripes->slots[i] + (i ? 0 : fixed_slots(stripes)),
			   stripes->longest_batch);
	}
	while ((stripe = next_turn(stripes, dealt)) < stripes->count)
		deal_turn(stripes, stripe, &dealt[stripe]);
	stripes->is_outdated = false;
}

/*
 * Sums in 16 bits are rounded at each box of a tree, so their bits depend on which tree adds them.
 * They must not depend on timing, and so stripes of trees keep equal shares.
 */
static void agree_terms(struct stripes *stripes, const struct session *sessions)
{
	struct session *all = &stripes->rounds.session;
	struct weights *weights = &stripes->weights;
	unsigned int narrowest = all->window;

	all->window = 0;
	for (unsigned int i = 0; i < stripes->count; i++) {
		const struct session *one = &sessions[i];

		all->payload = MIN(all->payload, one->payload);
		all->threads = MIN(all->threads, one->threads);
		all->shape = MAX(all->shape, one->shape);
		all->widest_stripe = MAX(all->widest_stripe, one->window);
		narrowest = MIN(narrowest, one->window);
	}
	all->weighted_stripes =
		stripes->count > 1 && all->shape != WEIR_SHAPE_TREE ? stripes->count : 0;
	weights->count = stripes->count;
	weights->hosts = stripes->roles.hosts;
	for (unsigned int i = 0; i < stripes->count; i++) {
		unsigned int window = is_weighted(stripes) ? sessions[i].window : narrowest;

		stripes->windows[i].shares_link = stripes->count > 1;
		stripes->first_place[i] = all->window;
		all->window += window;
		weights->at[i].most_slots = window - (i ? 0 : fixed_slots(stripes));
		weights->at[i].slots = is_weighted(stripes) ? 0 : window;
	}
	if (is_weighted(stripes))
		weights_start(weights);
}

int stripes_init(struct stripes *stripes, const struct session *sessions, unsigned int count,
		 struct stripe_roles roles, unsigned int timeout_ms)
{
	const struct session *all = &stripes->rounds.session;
	int err = 0;

	*stripes = (struct stripes){ .rounds = { sessions[0], prepare, submit, await_opening },
				     .windows = calloc(count, sizeof(struct window)),
				     .roles = roles,
				     .longest_batch = WEIR_MAX_BATCH };
	if (!stripes->windows)
		return fail(ENOMEM, "out of memory");
	for (; stripes->count < count && !err; stripes->count++)
		err = window_init(&stripes->windows[stripes->count], &sessions[stripes->count],
				  timeout_ms);
	if (err)
		return err;
	agree_terms(stripes, sessions);
	stripes->row = calloc(1UL + all->window, sizeof(*stripes->row));
	stripes->places = calloc(1UL + all->window, sizeof(*stripes->places));
	if (!stripes->row || !stripes->places)
		return fail(ENOMEM, "out of memory");
	meter_init(&stripes->meter, sessions, count, roles.hosts, roles.own);
	make_row(stripes);
	return 0;
}

void stripes_free(struct stripes *stripes)
{
	for (unsigned int i = 0; i < stripes->count; i++)
		window_free(&stripes->windows[i]);
	free(stripes->windows);
	free(stripes->row);
	free(stripes->places);
	*stripes = (struct stripes){ 0 };
}

size_t stripes_take(struct stripes *stripes, unsigned int stripe, struct iovec *packets, size_t max,
		    uint64_t now)
{
	struct window *window = &stripes->windows[stripe];

	if (meter_take_probe(&stripes->meter, stripe, &window->session, packets, now))
		return 1;
	return window_take(window, packets, max, now);
}

bool stripes_expect(const struct stripes *stripes, unsigned int stripe)
{
	const struct window *window = &stripes->windows[stripe];

	return !stripe || window_is_busy(window) || (window->watching && window->unanswered) ||
	       meter_awaits_echo(&stripes->meter, stripe);
}

/* It changes by powers of two, and only when it is well off, so that it does not follow noise. */
static void fit_batch(struct stripes *stripes, uint32_t rate)
{
	const uint64_t packets = (uint64_t)MAX(rate, stripes->rate) * BATCH_US / 1000 /
				 (sizeof(struct weir_hdr) + stripes->rounds.session.payload);
	const unsigned int before = stripes->longest_batch;

	while (stripes->longest_batch > SHORTEST_BATCH &&
	       4 * packets < 3ULL * stripes->longest_batch)
		stripes->longest_batch /= 2;
	while (stripes->longest_batch < WEIR_MAX_BATCH && packets >= 2ULL * stripes->longest_batch)
		stripes->longest_batch *= 2;
	stripes->is_outdated |= stripes->longest_batch != before;
	stripes->rate = rate;
}

static void take_report(struct stripes *stripes, struct weir_report *report)
{
	bool full[WEIR_MAX_STRIPES];

	if (report->rate) {
		meter_conclude(&stripes->meter, report, stripes->slots, full, stripes->now);
		stripes->is_outdated |=
			weights_update(&stripes->weights, stripes->slots, report->rate, full);
		fit_batch(stripes, report->rate);
	}
	if (stripes->is_outdated && !report->overlaps) {
		make_row(stripes);
		stripes->changes++;
	}
	report->overlaps = stripes->is_outdated;
}

static void take_opening(struct stripes *stripes, struct weir_hdr *packet, size_t payload_length)
{
	const bool has_report = stripes->has_report && !(packet->flags & WEIR_FLAG_QUORUM);

	stripes->has_report = false;
	if (!is_weighted(stripes) || (packet->flags & WEIR_FLAG_CONFLICT))
		return;
	if (has_report)
		take_report(stripes, report_in(stripes, packet, payload_length));
	packet->meta.opening.window = stripes->row_length;
}

bool stripes_receive(struct stripes *stripes, unsigned int stripe, struct weir_hdr *packet,
		     size_t length, uint64_t now, struct result *result)
{
	static const weir_word zeros[WEIR_MAX_PAYLOAD / sizeof(weir_word)];
	struct window *window = &stripes->windows[stripe];
	const struct window_slot *slot;

	stripes->now = now;
	/* The window sees no echoes: the nearest box's would hide the silence of one above. */
	if (length == sizeof(*packet) && packet->prefix.kind == WEIR_KIND_ECHO) {
		if (packet_accept(packet, length, &window->session))
			meter_take_echo(&stripes->meter, stripe, packet, now);
		return false;
	}
	if (!window_receive(window, packet, length, now))
		return false;
	*result = (struct result){ WEIR_OPENING_SLOT, packet, packet_payload(packet),
				   length - sizeof(*packet) };
	if (packet->slot == WEIR_OPENING_SLOT) {
		take_opening(stripes, packet, result->length);
		return true;
	}
	slot = &window->slots[packet->slot];
	result->slot = stripes->places[stripes->first_place[stripe] + packet->slot - 1];
	if (is_metered(stripes, result->slot))
		meter_end_round(&stripes->meter, stripe, MAX(length, slot->length),
				stripes->row[result->slot].started_ns, now);
	/* A result of all zeros comes as a header alone. */
	if (!result->length) {
		result->payload = zeros;
		result->length = slot->result_length - sizeof(*packet);
	}
	return true;
}
