// SPDX-License-Identifier: MIT
#include "support/lossy_network.h"

#include "common/util.h"
#include "support/test.h"
#include "support/vectors.h"

uint64_t lossy_network_draw(struct lossy_network *weather, uint64_t limit)
{
	return vectors_mix(++weather->random) % limit;
}

void lossy_network_change(struct lossy_network *weather)
{
	weather->loss = lossy_network_draw(weather, 250);
	weather->duplicates = lossy_network_draw(weather, 200);
	weather->damage = lossy_network_draw(weather, 50);
	weather->holds = lossy_network_draw(weather, 100);
	weather->jitter_ns = lossy_network_draw(weather, 1ULL << lossy_network_draw(weather, 22));
}

static void launch(struct lossy_network *weather, struct datagram *datagram)
{
	size_t at = weather->count++;

	assert_true(at < MAX_IN_FLIGHT);
	datagram->due =
		weather->now + 20 * NS_PER_US + lossy_network_draw(weather, weather->jitter_ns + 1);
	for (; at && weather->flying[(at - 1) / 2]->due > datagram->due; at = (at - 1) / 2)
		weather->flying[at] = weather->flying[(at - 1) / 2];
	weather->flying[at] = datagram;
}

struct datagram *lossy_network_land(struct lossy_network *weather)
{
	struct datagram *first = weather->flying[0], *last = weather->flying[--weather->count];
	size_t at = 0;

	for (size_t child = 1; child < weather->count; at = child, child = 2 * at + 1) {
		child += child + 1 < weather->count &&
			 weather->flying[child + 1]->due < weather->flying[child]->due;
		if (last->due <= weather->flying[child]->due)
			break;
		weather->flying[at] = weather->flying[child];
	}
	weather->flying[at] = last;
	weather->now = first->due;
	return first;
}

static struct datagram *copy_of(const struct weir_path *path, const void *bytes, size_t length)
{
	struct datagram *datagram = malloc(sizeof(*datagram) + length);

	assert_non_null(datagram);
	*datagram = (struct datagram){ 0, path->local, path->peer, length };
	memcpy(datagram->bytes, bytes, length);
	return datagram;
}

static bool happens(struct lossy_network *weather, unsigned int per_thousand)
{
	return lossy_network_draw(weather, 1000) < per_thousand;
}

void lossy_network_send(struct lossy_network *weather, const struct weir_path *path,
			const void *bytes, size_t length)
{
	unsigned int copies = !happens(weather, weather->loss);

	for (copies += happens(weather, weather->duplicates); copies; copies--) {
		struct datagram *datagram = copy_of(path, bytes, length);
		uint64_t flips =
			happens(weather, weather->damage) ? 1 + lossy_network_draw(weather, 3) : 0;

		while (flips--) {
			uint64_t bit = lossy_network_draw(weather, 8 * length);

			((__u8 *)datagram->bytes)[bit / 8] ^= 1 << bit % 8;
		}
		launch(weather, datagram);
	}
	if (happens(weather, weather->holds)) {
		struct datagram **place = &weather->held[lossy_network_draw(weather, MAX_HELD)];

		if (*place)
			launch(weather, *place);
		*place = copy_of(path, bytes, length);
	}
}

void lossy_network_hold_all(struct lossy_network *weather)
{
	uint64_t now = weather->now;

	while (weather->count) {
		struct datagram **place = &weather->held[lossy_network_draw(weather, MAX_HELD)];

		free(*place);
		*place = lossy_network_land(weather);
	}
	weather->now = now;
	weather->holds = MAX(weather->holds, 300);
}

void lossy_network_free(struct lossy_network *weather)
{
	while (weather->count)
		free(lossy_network_land(weather));
	for (size_t i = 0; i < MAX_HELD; i++)
		free(weather->held[i]);
	memset(weather->held, 0, sizeof(weather->held));
}
