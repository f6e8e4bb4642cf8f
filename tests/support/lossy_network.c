// SPDX-License-Identifier: MIT
#include "support/lossy_network.h"

#include "common/address.h"
#include "common/util.h"
#include "support/test.h"
#include "support/vectors.h"

uint64_t lossy_network_draw(struct lossy_network *net, uint64_t limit)
{
	return vectors_mix(++net->random) % limit;
}

void lossy_network_draw_faults(struct lossy_network *net)
{
	net->loss = lossy_network_draw(net, 250);
	net->duplicates = lossy_network_draw(net, 200);
	net->damage = lossy_network_draw(net, 50);
	net->holds = lossy_network_draw(net, 100);
	net->jitter_ns = lossy_network_draw(net, 1ULL << lossy_network_draw(net, 22));
}

static void sift_up(struct lossy_network *net, size_t at, struct datagram *datagram)
{
	for (; at && net->flying[(at - 1) / 2]->due > datagram->due; at = (at - 1) / 2)
		net->flying[at] = net->flying[(at - 1) / 2];
	net->flying[at] = datagram;
}

static void put_in_flight(struct lossy_network *net, struct datagram *datagram)
{
	assert_true(net->count < MAX_IN_FLIGHT);
	datagram->serial = net->sent++;
	datagram->due = net->now + 20 * NS_PER_US + lossy_network_draw(net, net->jitter_ns + 1);
	sift_up(net, net->count++, datagram);
}

struct datagram *lossy_network_next(struct lossy_network *net)
{
	struct datagram *first = net->flying[0], *last = net->flying[--net->count];
	size_t at = 0;

	for (size_t child = 1; child < net->count; at = child, child = 2 * at + 1) {
		child += child + 1 < net->count &&
			 net->flying[child + 1]->due < net->flying[child]->due;
		if (last->due <= net->flying[child]->due)
			break;
		net->flying[at] = net->flying[child];
	}
	net->flying[at] = last;
	net->now = first->due;
	return first;
}

struct datagram *lossy_network_next_in_flow(struct lossy_network *net, const struct datagram *after,
					    size_t longest)
{
	struct datagram *found = NULL;
	uint64_t now = net->now;
	size_t place = 0;

	for (size_t at = 0; at < net->count; at++) {
		struct datagram *one = net->flying[at];

		if ((!found || one->serial < found->serial) &&
		    endpoint_equal(&one->from, &after->from) &&
		    endpoint_equal(&one->to, &after->to)) {
			found = one;
			place = at;
		}
	}
	if (!found || found->damaged || found->length > longest)
		return NULL;
	found->due = 0;
	sift_up(net, place, found);
	lossy_network_next(net);
	net->now = now;
	return found;
}

static struct datagram *copy_of(const struct weir_path *path, const void *bytes, size_t length)
{
	struct datagram *datagram = malloc(sizeof(*datagram) + length);

	assert_non_null(datagram);
	*datagram = (struct datagram){ .from = path->local, .to = path->peer, .length = length };
	memcpy(datagram->bytes, bytes, length);
	return datagram;
}

static bool happens(struct lossy_network *net, unsigned int per_thousand)
{
	return lossy_network_draw(net, 1000) < per_thousand;
}

void lossy_network_send(struct lossy_network *net, const struct weir_path *path, const void *bytes,
			size_t length)
{
	unsigned int copies = !happens(net, net->loss);

	for (copies += happens(net, net->duplicates); copies; copies--) {
		struct datagram *datagram = copy_of(path, bytes, length);
		uint64_t flips = happens(net, net->damage) ? 1 + lossy_network_draw(net, 3) : 0;

		datagram->damaged = flips;
		while (flips--) {
			uint64_t bit = lossy_network_draw(net, 8 * length);

			((__u8 *)datagram->bytes)[bit / 8] ^= 1 << bit % 8;
		}
		put_in_flight(net, datagram);
	}
	if (happens(net, net->holds)) {
		struct datagram **place = &net->held[lossy_network_draw(net, MAX_HELD)];

		if (*place)
			put_in_flight(net, *place);
		*place = copy_of(path, bytes, length);
	}
}

void lossy_network_hold_all(struct lossy_network *net)
{
	uint64_t now = net->now;

	while (net->count) {
		struct datagram **place = &net->held[lossy_network_draw(net, MAX_HELD)];

		free(*place);
		*place = lossy_network_next(net);
	}
	net->now = now;
	net->holds = MAX(net->holds, 300);
}

void lossy_network_free(struct lossy_network *net)
{
	while (net->count)
		free(lossy_network_next(net));
	for (size_t i = 0; i < MAX_HELD; i++)
		free(net->held[i]);
	memset(net->held, 0, sizeof(net->held));
}
