/* SPDX-License-Identifier: MIT */
/* The simulation's ranks as callers: the calls that they make, and the checks on what they get. */
#pragma once

#include "support/simulation_state.h"
#include "support/test.h"

#define require(sim, condition, what)                                                          \
	do {                                                                                   \
		if (!(condition))                                                              \
			fail_msg("%s; WEIR_SEED=%llu", what, (unsigned long long)(sim)->seed); \
	} while (0)

static inline uint64_t below(struct simulation *sim, uint64_t limit)
{
	return lossy_network_draw(&sim->net, limit);
}

void simulation_begin_call(struct simulation *sim, struct simulation_worker *worker);
void simulation_end_call(struct simulation *sim, struct simulation_worker *worker,
			 const struct task *task);
/* Frees the buffers of a call. Ending it does that too. */
void simulation_release_call(const struct simulation *sim, struct simulation_worker *worker,
			     unsigned int index);
