/* SPDX-License-Identifier: MIT */
/*
 * How many slots each stripe gets. Every slot carries as much of a call as any other, so a stripe's
 * share is its part of all the slots.
 *
 * Each stripe has a link, whose load follows from the shares. A box's link carries its share from
 * every member. A host's link carries the rest of the call for the host's own ranks, and its share
 * from the n - 1 other hosts, so 1 + (n - 2) * share in all. The best shares load every link to its
 * capacity. That is known for a link that was full in the last calls: it is what the link carried.
 * Any other link can do more by an unknown amount, so its estimate rises, faster each time.
 *
 * All members work this out for themselves from the same reports, and must get the same slots. So
 * there is no floating point here.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "join.h"

struct weight {
	unsigned int slots, most_slots;
	uint64_t capacity; /* as a call's rate times a load */
	uint64_t carried;  /* the same, as of the last report */
	unsigned int rise; /* the capacity's next, as a fraction */
};

struct weights {
	unsigned int count, hosts; /* the first so many stripes are the hosts' own boxes */
	bool measured;
	struct weight at[WEIR_MAX_STRIPES];
};

/* Guesses the first slots. Set count, hosts and each most_slots first, and the rest to zeros. */
void weights_start(struct weights *weights);
/*
 * Takes the rate that calls had with those slots, and which links were full meanwhile. Changes the
 * slots, and returns true, only if others promise to be faster.
 */
bool weights_update(struct weights *weights, const unsigned int *used_slots, uint32_t rate,
		    const bool *full);
