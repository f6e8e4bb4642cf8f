/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The XDP program's side of pick.h. */
#ifndef WEIR_BPF_PICKING_H
#define WEIR_BPF_PICKING_H

#include "tracer.h"

#define WEIR_NOTE_DETOUR note_detour
#include "pick.h"

MAPPABLE_ARRAY(weir_board, struct weir_board, 1);
MAP(weir_turns, PERCPU_ARRAY, __u32, struct weir_turns, WEIR_MAX_SERVICES);

static __always_inline struct weir_outlook *outlook_of(__u32 queue)
{
	struct weir_board *board = lookup(&weir_board, 0);

	if (!board)
		return NULL;
	barrier_var(board);
	return &board->queues[queue % WEIR_MAX_QUEUES];
}

/* A function of its own, so that the verifier does not follow it for each way to the choice. */
__global int confirm_choice(const struct weir_plan *plan, const struct weir_pick *pick,
			    __u32 policy, __u32 queue)
{
	struct weir_board *board = lookup(&weir_board, 0);

	if (!plan || !pick || !board)
		return -1;
	queue = weir_mind_failures(plan, board, policy, pick, queue) % WEIR_MAX_QUEUES;
	/* Its server may be back by now, and then this request will not be gone. */
	if (board->queues[queue].refusing)
		board->queues[queue].refusing = false;
	return (int)queue;
}

/* The queue for a request, or with clone for its second copy; or -1. */
__global int choose_queue(const struct weir_plan *plan, const struct weir_pick *pick, __u32 policy,
			  bool clone)
{
	const struct weir_board *board = lookup(&weir_board, 0);

	if (!plan || !pick || !board || !plan->count)
		return -1;
	if (clone)
		return weir_pick_clone(plan, board, policy, pick);
	return confirm_choice(plan, pick, policy, weir_pick_queue(plan, board, policy, pick));
}

static __always_inline bool is_busy(__u32 queue)
{
	const struct weir_outlook *outlook = outlook_of(queue);

	return outlook && outlook->outstanding;
}

#endif
