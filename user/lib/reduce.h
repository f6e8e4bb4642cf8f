/* SPDX-License-Identifier: MIT */
/*
 * One allreduce, as the rounds that it puts through the window. After the opening, data slot i
 * carries chunks i, i + window, and so on. Each step follows from results that all ranks share, so
 * they agree on what every round holds without saying so.
 */
#ifndef WEIR_LIB_REDUCE_H
#define WEIR_LIB_REDUCE_H

#include "lib/call.h"
#include "lib/codec.h"
#include "lib/window.h"

/* Calls whose values, of all ranks together, fit in this are reduced exactly by each rank. */
#define SMALL_CALL_BYTES WEIR_MIN_PAYLOAD

struct reduce {
	struct window *window;
	const struct codec *codec;
	struct track *tracks; /* one for each data slot */

	struct call call;
	size_t chunk_values;
	size_t chunks;
	unsigned int busy;	      /* slots with a round in flight */
	struct weir_call conflict[2]; /* if the call ended in one */
	bool conflicted;
};

int reduce_init(struct reduce *reduce, struct window *window);
void reduce_free(struct reduce *reduce);

/*
 * Fails if an argument is bad. An opening that fails the other ranks' calls is then in flight, and
 * must be seen through before the next call starts.
 */
int reduce_start(struct reduce *reduce, const struct call *call, uint64_t now);
/* Takes in any packet. Call between codec_enter() and codec_leave(), as reduce_start() too. */
void reduce_receive(struct reduce *reduce, struct weir_hdr *packet, size_t length, uint64_t now);

static inline bool reduce_is_done(const struct reduce *reduce)
{
	return !reduce->busy;
}

/* Once done: fails if the ranks disagreed on the call. */
int reduce_outcome(const struct reduce *reduce);

#endif
