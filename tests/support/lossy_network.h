/* SPDX-License-Identifier: MIT */
/* A simulated network that loses, duplicates, damages, reorders and holds back datagrams. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "layout.h"

#define MAX_IN_FLIGHT 65536
#define MAX_HELD      16

struct datagram {
	uint64_t due;
	struct weir_endpoint from, to;
	size_t length;
	__u64 bytes[];
};

struct lossy_network {
	uint64_t random, now;
	unsigned int loss, duplicates, damage, holds; /* per thousand */
	uint64_t jitter_ns;
	struct datagram *flying[MAX_IN_FLIGHT]; /* a heap, by due time */
	size_t count;
	/* Until another takes its place, perhaps in a later run of the job. */
	struct datagram *held[MAX_HELD];
};

/* The next random number below limit. */
uint64_t lossy_network_draw(struct lossy_network *weather, uint64_t limit);
void lossy_network_change(struct lossy_network *weather);
void lossy_network_send(struct lossy_network *weather, const struct weir_path *path,
			const void *bytes, size_t length);
/* Moves the clock to the first that is in flight, which the caller must free. */
struct datagram *lossy_network_land(struct lossy_network *weather);
/* What is in flight turns up bit by bit among later packets. */
void lossy_network_hold_all(struct lossy_network *weather);
void lossy_network_free(struct lossy_network *weather);
