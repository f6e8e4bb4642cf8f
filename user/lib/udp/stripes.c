// SPDX-License-Identifier: MIT
#include "lib/udp/stripes.h"

#include "common/error.h"
#include "common/util.h"

struct box_slot {
	struct window *window;
	unsigned int slot;
};

static struct box_slot locate(struct rounds *rounds, unsigned int slot)
{
	const struct stripes *stripes = (struct stripes *)rounds;

	if (slot == WEIR_OPENING_SLOT)
		return (struct box_slot){ stripes->windows, slot };
	return (struct box_slot){ &stripes->windows[(slot - 1) % stripes->count],
				  1 + (slot - 1) / stripes->count };
}

static struct weir_hdr *prepare(struct rounds *rounds, unsigned int slot, enum weir_lanes lanes)
{
	struct box_slot at = locate(rounds, slot);

	return window_prepare(at.window, at.slot, lanes);
}

static void submit(struct rounds *rounds, unsigned int slot, size_t payload_length)
{
	struct box_slot at = locate(rounds, slot);
	struct weir_hdr *packet = at.window->slots[at.slot].packet;

	if (packet->route & WEIR_ROUTE_KIND)
		packet->route ^= at.window->session.seat;
	window_submit(at.window, at.slot, payload_length);
}

static void await_opening(struct rounds *rounds)
{
	window_await_opening(locate(rounds, WEIR_OPENING_SLOT).window);
}

int stripes_init(struct stripes *stripes, const struct session *sessions, unsigned int count,
		 unsigned int timeout_ms)
{
	struct session *all = &stripes->rounds.session;
	int err = 0;

	*stripes = (struct stripes){ .rounds = { sessions[0], prepare, submit, await_opening },
				     .windows = calloc(count, sizeof(struct window)) };
	if (!stripes->windows)
		return fail(ENOMEM, "out of memory");
	for (; stripes->count < count && !err; stripes->count++) {
		const struct session *one = &sessions[stripes->count];

		all->payload = MIN(all->payload, one->payload);
		all->window = MIN(all->window, one->window);
		all->threads = MIN(all->threads, one->threads);
		all->shape = MAX(all->shape, one->shape);
		err = window_init(&stripes->windows[stripes->count], one, timeout_ms);
	}
	all->window *= count;
	return err;
}

void stripes_free(struct stripes *stripes)
{
	for (unsigned int i = 0; i < stripes->count; i++)
		window_free(&stripes->windows[i]);
	free(stripes->windows);
	*stripes = (struct stripes){ 0 };
}

bool stripes_receive(struct stripes *stripes, unsigned int stripe, struct weir_hdr *packet,
		     size_t length, uint64_t now, struct result *result)
{
	static const weir_word zeros[WEIR_MAX_PAYLOAD / sizeof(weir_word)];
	struct window *window = &stripes->windows[stripe];

	if (!window_receive(window, packet, length, now))
		return false;
	*result = (struct result){ WEIR_OPENING_SLOT, packet, packet_payload(packet),
				   length - sizeof(*packet) };
	if (packet->slot == WEIR_OPENING_SLOT)
		return true;
	result->slot = 1 + (packet->slot - 1) * stripes->count + stripe;
	/* A result of all zeros comes as a header alone. */
	if (!result->length) {
		result->payload = zeros;
		result->length = window->slots[packet->slot].result_length - sizeof(*packet);
	}
	return true;
}
