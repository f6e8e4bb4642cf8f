/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The maps and global functions through which the BPF programs run the policies of pick.h. */
#pragma once

#include "net/tracer.h"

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

__global int propose_clone(const struct weir_plan *plan, const struct weir_pick *pick, __u32 policy)
{
	const struct weir_board *board = lookup(&weir_board, 0);

	return plan && pick && board ? weir_pick_clone(plan, board, policy, pick) : -1;
}

__global int propose_queue(const struct weir_plan *plan, const struct weir_pick *pick, __u32 policy)
{
	const struct weir_board *board = lookup(&weir_board, 0);

	if (!plan || !pick || !board || !plan->count)
		return -1;
	return (int)weir_pick_queue(plan, board, policy, pick);
}

/* Returns the proposed queue, or another one if recent failures call for that. */
__global int confirm_queue(const struct weir_plan *plan, const struct weir_pick *pick, __u32 policy,
			   __u32 queue)
{
	struct weir_board *board = lookup(&weir_board, 0);

	if (!plan || !pick || !board)
		return -1;
	queue = weir_avoid_failing(plan, board, policy, pick, queue) % WEIR_MAX_QUEUES;
	/* The server may be back by now, so order.h must not take this request for lost. */
	if (board->queues[queue].refusing)
		board->queues[queue].refusing = false;
	return (int)queue;
}

/*
 * The queue for a request, or with clone for its second copy; or -1. The steps are called in turn
 * and not nested, since Linux 6.1 allows a chain of calls only 512 bytes of stack in all.
 */
static __always_inline int choose_queue(const struct weir_plan *plan, const struct weir_pick *pick,
					__u32 policy, bool clone)
{
	int queue;

	if (clone)
		return propose_clone(plan, pick, policy);
	queue = propose_queue(plan, pick, policy);
	return queue < 0 ? queue : confirm_queue(plan, pick, policy, queue);
}

static __always_inline bool is_busy(__u32 queue)
{
	const struct weir_outlook *outlook = outlook_of(queue);

	return outlook && outlook->outstanding;
}
