/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Choosing a request's queue, and the bookkeeping behind it. This is plain C, so that the XDP
 * program and the simulator run the same source. docs/scheduling.md explains the policies.
 */
#ifndef WEIR_PICK_H
#define WEIR_PICK_H

#include <stdbool.h>

#include "layout.h"

#define WEIR_INLINE static inline __attribute__((always_inline))

#ifdef __bpf__
#define WEIR_OUT_OF_LINE __attribute__((noinline))
#else
#define WEIR_OUT_OF_LINE static inline
#endif

/* How many queues a pick looks at, of its own group and of costlier ones. */
#define WEIR_OWN_CANDIDATES   48
#define WEIR_SPARE_CANDIDATES 32

#define WEIR_UNKNOWN_COST_NS 20000
/* A queue this far past its expected reply is taken for dead, or for having lost the request. */
#define WEIR_SILENCE_NS 20000000ULL
/* It is tried again after twice that, and then after twice as long each time, up to this many. */
#define WEIR_MAX_STRIKES 6

#define WEIR_PACE_SAMPLES 32
#define WEIR_REMEASURE_NS 100000000ULL

#define WEIR_NEVER (1ULL << 40)

struct weir_pick {
	__u64 now;
	__u32 type;
	__u32 flow_hash;
	__u32 random;
	__u32 turn;  /* counts the requests of the type's group */
	__u32 quiet; /* it expects no reply */
};

/* The index of a raw type, given its value and its length in bytes. */
WEIR_INLINE __u32 weir_raw_type(const struct weir_plan *plan, __u64 value, __u32 length)
{
	if (length == 1 || value < WEIR_FIRST_WIDE_TYPE)
		return value;
	for (__u32 i = 0; i < WEIR_MAX_WIDE_TYPES; i++)
		if (plan->wide_types[i] == value)
			return WEIR_FIRST_WIDE_TYPE + i;
	return WEIR_OTHER_TYPE;
}

WEIR_INLINE __u32 weir_group_of(const struct weir_plan *plan, __u32 type)
{
	return plan->type_group[type % WEIR_MAX_TYPES] % WEIR_MAX_GROUPS;
}

WEIR_INLINE struct weir_cost weir_cost_of(const struct weir_plan *plan, __u32 type)
{
	struct weir_cost cost = plan->costs[type % WEIR_MAX_TYPES];

	return cost.mean_ns ? cost :
			      (struct weir_cost){ WEIR_UNKNOWN_COST_NS, WEIR_UNKNOWN_COST_NS };
}

/* Silence after a type that nobody ever answers is no reason to send it anywhere else. */
WEIR_INLINE bool weir_gets_replies(const struct weir_plan *plan, __u32 type)
{
	return plan->costs[type % WEIR_MAX_TYPES].mean_ns;
}

/* These three have no branches, each of which would double the verifier's work in a loop. */
WEIR_INLINE __u64 weir_mask_if_below(__u64 a, __u64 b)
{
	__u64 mask = (__s64)(a - b) >> 63;

	__asm__("" : "+r"(mask));
	return mask;
}

WEIR_INLINE __u64 weir_excess(__u64 a, __u64 b)
{
	return (a - b) & ~weir_mask_if_below(a, b);
}

WEIR_INLINE __u64 weir_least(__u64 a, __u64 b)
{
	return a - weir_excess(a, b);
}

WEIR_INLINE __u32 weir_queue_at(const struct weir_plan *plan, __u32 place)
{
	return plan->order[place % WEIR_MAX_QUEUES] % WEIR_MAX_QUEUES;
}

/* How long past when a queue that holds requests should have been heard from. */
WEIR_INLINE __u64 weir_silence_ns(const struct weir_outlook *queue, __u64 now, __u32 round_trip_ns)
{
	return weir_excess(now, queue->reply_due_ns + round_trip_ns) &
	       weir_mask_if_below(0, queue->outstanding);
}

WEIR_INLINE bool weir_is_silent(const struct weir_outlook *queue, __u64 now, __u32 round_trip_ns)
{
	return queue->strikes || weir_silence_ns(queue, now, round_trip_ns) > WEIR_SILENCE_NS;
}

WEIR_INLINE bool weir_is_due_a_retry(const struct weir_outlook *queue, __u64 now,
				     __u32 round_trip_ns)
{
	return weir_silence_ns(queue, now, round_trip_ns) > 2 * WEIR_SILENCE_NS
								    << (queue->strikes & 7);
}

/* Whether to keep a request away. One that expects no reply cannot test a silent queue. */
WEIR_INLINE bool weir_is_down(const struct weir_outlook *queue, __u64 now, __u32 round_trip_ns,
			      bool quiet)
{
	return weir_is_silent(queue, now, round_trip_ns) &&
	       (quiet || !weir_is_due_a_retry(queue, now, round_trip_ns));
}

/* A search among the queues at some places of a plan's order. */
struct weir_search {
	__u64 now;
	__u64 penalty; /* of the best so far */
	__u32 queue;
	__u32 cost_ns;
	__u32 first, count, start, limit;
	__u32 idle_only;
	__u32 quiet;
};

/* What the request would lose on this queue, beside an idle one of normal pace. */
WEIR_INLINE __u64 weir_penalty(const struct weir_outlook *queue, const struct weir_search *search,
			       __u32 round_trip_ns)
{
	__u64 now = search->now, slow = (__u64)search->cost_ns * queue->slowness / 16;

	/* Only a request can show that a slow queue has recovered. */
	if (!queue->outstanding)
		return slow & weir_mask_if_below(now, queue->free_at_ns + WEIR_REMEASURE_NS);
	if (weir_is_silent(queue, now, round_trip_ns))
		return weir_is_down(queue, now, round_trip_ns, search->quiet) ?
			       WEIR_NEVER + queue->outstanding :
			       0;
	/* A request that is late already may well be later still. */
	return weir_excess(queue->free_at_ns, now) + queue->doubt_ns +
	       weir_excess(now, queue->free_at_ns + round_trip_ns) / 2 + slow;
}

/* Takes the queue at the search's step'th place if it is better. Returns whether to go on. */
WEIR_INLINE bool weir_consider(const struct weir_plan *plan, const struct weir_board *board,
			       struct weir_search *search, __u32 step)
{
	__u32 offset = search->start + step;
	const struct weir_outlook *outlook;
	__u64 penalty;
	__u32 queue;

	if (step >= search->limit || !search->penalty)
		return false;
	queue = weir_queue_at(
		plan, search->first + (offset >= search->count ? offset - search->count : offset));
	outlook = &board->queues[queue];
	if (search->idle_only && outlook->outstanding)
		return true;
	penalty = weir_penalty(outlook, search, plan->round_trip_ns);
	if (penalty < search->penalty) {
		search->penalty = penalty;
		search->queue = queue;
	}
	return true;
}

/* In BPF this is a global function, so that the verifier follows its loop only once. */
WEIR_OUT_OF_LINE int weir_search_queues(const struct weir_plan *plan,
					const struct weir_board *board, struct weir_search *search)
{
	if (!plan || !board || !search)
		return 0;
	for (__u32 step = 0; step < WEIR_OWN_CANDIDATES && weir_consider(plan, board, search, step);
	     step++)
		/* Keeps the search in memory, where the verifier does not follow its values. */
		__asm__ volatile("" ::: "memory");
	return 0;
}

WEIR_INLINE void weir_search_among(const struct weir_plan *plan, const struct weir_board *board,
				   struct weir_search *search, __u32 first, __u32 count,
				   __u32 start, __u32 most)
{
	if (!count || !search->penalty)
		return;
	search->first = first;
	search->count = count;
	search->start = start % count;
	search->limit = count < most ? count : most;
	weir_search_queues(plan, board, search);
}

/* How many queues, from the start of the order, a type may use when its own are all down. */
WEIR_INLINE __u32 weir_refuge(const struct weir_plan *plan, __u32 type)
{
	const struct weir_group *last_pooled = &plan->groups[WEIR_DEFAULT_GROUP];

	if (weir_gets_replies(plan, type))
		return plan->count;
	return weir_group_of(plan, type) == WEIR_DEFAULT_GROUP ?
		       last_pooled->first + last_pooled->count :
		       0;
}

WEIR_INLINE __u32 weir_pick_least_work(const struct weir_plan *plan, const struct weir_board *board,
				       const struct weir_pick *pick)
{
	const struct weir_group *group = &plan->groups[weir_group_of(plan, pick->type)];
	struct weir_search search = { .now = pick->now,
				      .penalty = 2 * WEIR_NEVER,
				      .quiet = pick->quiet,
				      .cost_ns = weir_cost_of(plan, pick->type).mean_ns };

	weir_search_among(plan, board, &search, group->first, group->count, pick->turn,
			  WEIR_OWN_CANDIDATES);
	search.idle_only = true;
	weir_search_among(plan, board, &search, group->first + group->count, group->spare,
			  pick->random, WEIR_SPARE_CANDIDATES);
	/* Rather behind cheaper requests than on a dead queue. */
	search.idle_only = false;
	if (search.penalty >= WEIR_NEVER)
		weir_search_among(plan, board, &search, 0, weir_refuge(plan, pick->type),
				  pick->random, WEIR_OWN_CANDIDATES);
	return search.queue;
}

/* What a queue that is due a retry holds is about to be written off. */
WEIR_INLINE __u32 weir_length_at(const struct weir_plan *plan, const struct weir_board *board,
				 __u32 place, __u64 now)
{
	const struct weir_outlook *queue = &board->queues[weir_queue_at(plan, place)];

	return weir_is_due_a_retry(queue, now, plan->round_trip_ns) ? 0 : queue->outstanding;
}

/* The place in the plan's order that hash, pallas or jsq2 names. */
WEIR_INLINE __u32 weir_pick_place(const struct weir_plan *plan, const struct weir_board *board,
				  enum weir_policy policy, const struct weir_pick *pick)
{
	const struct weir_group *group = &plan->groups[weir_group_of(plan, pick->type)];
	__u32 a, b;

	if (policy == WEIR_POLICY_HASH)
		return (__u64)pick->flow_hash * plan->count >> 32;
	if (policy == WEIR_POLICY_PALLAS)
		return group->first + pick->turn % group->count;
	/* Two that differ. */
	a = (pick->random & 0xffff) * plan->count >> 16;
	b = (a + 1 + ((pick->random >> 16) * (plan->count - 1) >> 16)) % plan->count;
	return weir_length_at(plan, board, b, pick->now) <
			       weir_length_at(plan, board, a, pick->now) ?
		       b :
		       a;
}

/* For whoever wants to know that a policy's own choice was passed over. */
#ifndef WEIR_NOTE_DETOUR
#define WEIR_NOTE_DETOUR()
#endif

/* The plan must have a queue in use; every group then has one too. */
WEIR_INLINE __u32 weir_pick_queue(const struct weir_plan *plan, const struct weir_board *board,
				  enum weir_policy policy, const struct weir_pick *pick)
{
	if (policy != WEIR_POLICY_AUTO) {
		__u32 queue = weir_queue_at(plan, weir_pick_place(plan, board, policy, pick));

		if (!weir_is_down(&board->queues[queue], pick->now, plan->round_trip_ns,
				  pick->quiet) ||
		    !weir_gets_replies(plan, pick->type))
			return queue;
		WEIR_NOTE_DETOUR();
	}
	return weir_pick_least_work(plan, board, pick);
}

/*
 * An idle queue for a second copy of a request that will wait on its own, or -1. Under auto that is
 * never a cheaper group's.
 */
WEIR_INLINE int weir_pick_clone(const struct weir_plan *plan, const struct weir_board *board,
				enum weir_policy policy, const struct weir_pick *pick)
{
	const struct weir_group *group = &plan->groups[weir_group_of(plan, pick->type)];
	struct weir_search search = { .now = pick->now, .penalty = WEIR_NEVER, .idle_only = true };
	bool bounded = policy == WEIR_POLICY_AUTO;

	weir_search_among(plan, board, &search, bounded ? group->first : 0,
			  bounded ? group->count + group->spare : plan->count, pick->random,
			  WEIR_OWN_CANDIDATES);
	return search.penalty < WEIR_NEVER ? (int)search.queue : -1;
}

WEIR_INLINE __u32 weir_bit_length(__u32 value)
{
	__u32 length = 0;

	for (int shift = 16; shift; shift /= 2) {
		__u32 step = weir_mask_if_below(0, value >> shift) & shift;

		length += step;
		value >>= step;
	}
	return length + value;
}

WEIR_INLINE void weir_update_outlook(struct weir_outlook *queue, const struct weir_ledger *ledger)
{
	queue->outstanding = weir_least(ledger->sent.requests - ledger->done.requests, 0xffff);
	queue->doubt_ns = ledger->sent.doubt_ns - ledger->done.doubt_ns;
}

/* Notes a request that expects a reply. It must keep ledger->sent, as that is then, for its reply.
 */
WEIR_INLINE void weir_note_request(struct weir_outlook *queue, struct weir_ledger *ledger,
				   struct weir_cost cost, __u32 round_trip_ns, __u64 now)
{
	__u32 work = cost.mean_ns + (__u64)cost.mean_ns * queue->slowness / 16;
	__u64 patience = work + 4ULL * cost.spread_ns;

	/* What it holds is written off, and this request tests whether it is alive. */
	if (weir_is_due_a_retry(queue, now, round_trip_ns)) {
		ledger->done = ledger->sent;
		queue->strikes += queue->strikes < WEIR_MAX_STRIKES;
	}
	ledger->sent.requests++;
	ledger->sent.work_ns += work;
	ledger->sent.doubt_ns += cost.spread_ns;
	ledger->last_sent_ns = now;
	ledger->last_work_ns = work;
	/* Later requests do not put off the next reply, or a dead queue under load would never
	 * show. */
	if (ledger->sent.requests - ledger->done.requests == 1) {
		ledger->patience_ns = 0;
		queue->reply_due_ns = now + patience;
		queue->free_at_ns = now;
	}
	ledger->patience_ns += weir_excess(patience, ledger->patience_ns);
	if (now < queue->free_at_ns + round_trip_ns)
		queue->free_at_ns += weir_excess(now, queue->free_at_ns);
	queue->free_at_ns += work;
	weir_update_outlook(queue, ledger);
}

struct weir_reply {
	__u64 now;
	__u64 sent_ns;
	struct weir_totals through; /* the ledger's sent, just after its request */
	__u32 cost_ns;
	__u32 round_trip_ns;
	__u32 failed; /* the server said that it could not serve the request */
};

/* On one core that serves in order, a request starts when it arrives or when the last has ended. */
WEIR_INLINE __u64 weir_service_ns(const struct weir_ledger *ledger, const struct weir_reply *reply)
{
	__u64 arrived = reply->sent_ns + reply->round_trip_ns;

	return weir_excess(reply->now, arrived + weir_excess(ledger->last_reply_ns, arrived));
}

WEIR_INLINE void weir_note_pace(struct weir_outlook *queue, struct weir_ledger *ledger, __u64 took,
				__u32 expected)
{
	/* One stall says little about the core. */
	took = weir_least(took, 8ULL * expected);
	ledger->took_ns += ((__s64)took - ledger->took_ns) >> 6;
	ledger->expected_ns += ((__s64)expected - ledger->expected_ns) >> 6;
	/* Less than three eighths slower is within the noise of the averages. */
	took = 16ULL * ledger->took_ns / (ledger->expected_ns | 1);
	ledger->samples += ledger->samples < WEIR_PACE_SAMPLES;
	queue->slowness = took < 22 || ledger->samples < WEIR_PACE_SAMPLES ? 0 : took - 16;
}

/* Notes a request's first reply. That retires those before it too, so a lost one leaks nothing. */
WEIR_INLINE void weir_note_reply(struct weir_outlook *queue, struct weir_ledger *ledger,
				 const struct weir_reply *reply)
{
	__u64 drained, last_done = ledger->last_sent_ns + ledger->last_work_ns;

	if (reply->cost_ns)
		weir_note_pace(queue, ledger, weir_service_ns(ledger, reply), reply->cost_ns);
	if ((__s32)(reply->through.requests - ledger->done.requests) > 0)
		ledger->done = reply->through;
	ledger->last_reply_ns = reply->now;
	queue->strikes = 0;
	queue->reply_due_ns = reply->now + ledger->patience_ns;
	weir_update_outlook(queue, ledger);
	drained = reply->now - reply->round_trip_ns + (ledger->sent.work_ns - ledger->done.work_ns);
	queue->free_at_ns = drained + (queue->outstanding ? weir_excess(last_done, drained) : 0);
}

#endif
