// SPDX-License-Identifier: MIT
#include "lib/shm/host_round.h"

#include <string.h>

#include "lib/codec/combine.h"

/* The packet of the rank that the direction names, or else the first. */
static const struct weir_hdr *find_named(const struct weir_hdr *const *packets, unsigned int count)
{
	for (unsigned int i = 1; i < count && (packets[0]->route & WEIR_ROUTE_KIND); i++)
		if (packets[i]->route == ((packets[0]->route & WEIR_ROUTE_KIND) | ROUTE_HERE))
			return packets[i];
	return packets[0];
}

static void add_openings(struct weir_hdr *sum, const struct weir_hdr *const *packets,
			 unsigned int count, size_t length)
{
	for (unsigned int i = 1; i < count; i++) {
		combine_openings(sum, packets[i], length);
		if (!(sum->route & WEIR_FLAG_CONFLICT))
			sum->meta.opening.arrived |= packets[i]->meta.opening.arrived;
	}
}

static void add_data(struct weir_hdr *sum, const struct weir_hdr *const *packets,
		     unsigned int count, size_t length)
{
	struct combiner combiner;

	combiner_start(&combiner, sum, length);
	for (unsigned int i = 1; i < count; i++)
		combiner_add(&combiner, packets[i]);
	combiner_finish(&combiner);
}

void host_round_send(struct host_round *round, struct rounds *network, unsigned int slot,
		     const struct weir_hdr *const *packets, unsigned int count)
{
	const struct weir_hdr *named = find_named(packets, count);
	struct weir_hdr *sum = network->prepare(network, slot, packets[0]->lanes);

	round->own = named->route == (WEIR_ROUTE_FROM | ROUTE_HERE) ? packet_payload(named) : NULL;
	sum->meta = packets[0]->meta;
	sum->terms = packets[0]->terms;
	if (round->own) {
		memcpy(packet_payload(sum), round->own, round->length);
	} else if (!(named->route & WEIR_ROUTE_FROM)) {
		memcpy(packet_payload(sum), packet_payload(packets[0]), round->length);
		(slot == WEIR_OPENING_SLOT ? add_openings : add_data)(sum, packets, count,
								      round->length);
	}
	/* A conflict shares this field, and has no direction. */
	sum->route = sum->route ?: named->route;
	network->submit(network, slot, round->length);
}

static bool are_one_quorum_call(const struct weir_hdr *const *packets, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		if (packets[i]->route != WEIR_FLAG_QUORUM ||
		    !weir_calls_agree(&packets[i]->meta, &packets[0]->meta))
			return false;
	return true;
}

/* Any other call, and a conflict, waits for all ranks, so the box need not hear of it before. */
static void send_absence(struct rounds *network, const struct weir_hdr *const *packets,
			 unsigned int count)
{
	struct weir_hdr *sum = network->prepare(network, WEIR_OPENING_SLOT, packets[0]->lanes);
	const size_t length = packet_assignments_length(&network->session);

	memset(packet_payload(sum), 0, length);
	if (are_one_quorum_call(packets, count)) {
		sum->meta = packets[0]->meta;
		memcpy(packet_payload(sum), packet_payload(packets[0]), length);
		add_openings(sum, packets, count, length);
		sum->route = WEIR_FLAG_QUORUM;
	}
	sum->route |= WEIR_FLAG_STANDBY;
	network->submit(network, WEIR_OPENING_SLOT, length);
}

void host_round_await(struct rounds *network, const struct weir_hdr *const *packets,
		      unsigned int count, bool rest_are_absent)
{
	if (network->session.quorum && !rest_are_absent)
		return;
	if (network->session.quorum && count)
		send_absence(network, packets, count);
	else
		network->await_opening(network);
}

size_t host_round_finish(const struct host_round *round, const struct result *result,
			 struct weir_hdr *packet, size_t room)
{
	size_t length = MIN(round->own ? round->length : result->length, room);

	*packet = *result->hdr;
	memcpy(packet_payload(packet), round->own ?: result->payload, length);
	return length;
}
