/* SPDX-License-Identifier: MIT */
/* The ranks of a host in the simulation: the reducer's rounds, with no shared memory or thread. */
#pragma once

#include "lib/shm/host_round.h"

struct simulated_rank {
	struct rounds rounds; /* for its pipeline. First, so that it can be cast to the rank */
	struct simulated_host *host;
	void *packets;
};

struct simulated_host {
	struct rounds *network;
	unsigned int count;
	uint64_t absent; /* from the next opening */
	struct simulated_rank ranks[WEIR_MAX_RANKS];
	struct simulated_slot {
		uint64_t arrived;
		struct host_round round;
	} * slots;
	weir_word result[PACKET_MAX / sizeof(weir_word)];
};

struct simulated_host *simulated_host_new(struct rounds *network);
struct rounds *simulated_host_add(struct simulated_host *host, unsigned int rank);
/* Turns the box's result into the one that all the host's ranks get. */
void simulated_host_receive(struct simulated_host *host, struct result *result);
void simulated_host_free(struct simulated_host *host);
