/* SPDX-License-Identifier: MIT */
/* A simulated network that loses, duplicates, damages, reorders and holds back datagrams. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "layout.h"

#define MAX_IN_FLIGHT 65536
#define MAX_HELD      16

struct datagram {
	uint64_t due;
	uint64_t serial; /* rises in the order of sending */
	bool damaged;
	struct weir_endpoint from, to;
	size_t length;
	__u64 bytes[];
};

struct lossy_network {
	uint64_t random, now, sent;
	unsigned int loss, duplicates, damage, holds; /* per thousand */
	uint64_t jitter_ns;
	struct datagram *flying[MAX_IN_FLIGHT]; /* a heap, ordered by due time */
	size_t count;
	/* Copies that are sent only when another displaces them, perhaps in a later run. */
	struct datagram *held[MAX_HELD];
};

/* The next random number below limit. */
uint64_t lossy_network_draw(struct lossy_network *net, uint64_t limit);
/* Chooses the rates of the faults at random. */
void lossy_network_draw_faults(struct lossy_network *net);
void lossy_network_send(struct lossy_network *net, const struct weir_path *path, const void *bytes,
			size_t length);
/* Moves the clock to the next datagram's arrival, and returns it for the caller to free. */
struct datagram *lossy_network_next(struct lossy_network *net);
/*
 * Takes out, ahead of its time, the datagram in flight that was sent first between the same ends as
 * that one, as if GRO merged the two. Returns NULL unless it is undamaged and at most so long.
 */
struct datagram *lossy_network_next_in_flow(struct lossy_network *net, const struct datagram *after,
					    size_t longest);
/* Holds back what is in flight, so that it turns up bit by bit among later packets. */
void lossy_network_hold_all(struct lossy_network *net);
void lossy_network_free(struct lossy_network *net);
