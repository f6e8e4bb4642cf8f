/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Choosing a request's queue. This is plain C, so that the XDP program and the simulator run the
 * same source. docs/services/scheduling.md explains the policies.
 *
 * weir_pick_queue() applies the policy. Under auto, or if the policy's queue is down, it searches
 * for the queue with the least penalty: the time that the request would lose there. Then
 * weir_avoid_failing() may move the request off a queue that answers with failures, or onto one as
 * a trial. A queue's place is its index in the plan's order[], where each group is one run.
 */
#ifndef WEIR_PICK_H
#define WEIR_PICK_H

#include "outlook.h"

#ifdef __bpf__
#define WEIR_OUT_OF_LINE __attribute__((noinline))
#else
#define WEIR_OUT_OF_LINE static inline
#endif

/* How many queues a pick looks at, of its own group and of costlier ones. */
#define WEIR_OWN_CANDIDATES   48
#define WEIR_SPARE_CANDIDATES 32

/* The cost that is assumed for a type that has not been measured. */
#define WEIR_UNKNOWN_COST_NS 20000
/* A slow queue that has been idle this long is given a request, to see if it has recovered. */
#define WEIR_REMEASURE_NS 100000000ULL

/* A queue that fails gets a trial after this long, and then after twice as long each time. */
#define WEIR_TRIAL_NS		 1000000ULL
#define WEIR_MAX_TRIAL_DOUBLINGS 10

/* The penalties of a queue that is silent, and of one that is out. */
#define WEIR_NEVER (1ULL << 40)
#define WEIR_OUT   (2 * WEIR_NEVER)

#define WEIR_NO_QUEUE 0xffffffff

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

WEIR_INLINE bool weir_uses_groups(enum weir_policy policy)
{
	return policy == WEIR_POLICY_AUTO || policy == WEIR_POLICY_PALLAS;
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

/* Only a type that has been answered has a cost. For any other, a queue's silence means nothing. */
WEIR_INLINE bool weir_gets_replies(const struct weir_plan *plan, __u32 type)
{
	return plan->costs[type % WEIR_MAX_TYPES].mean_ns;
}

WEIR_INLINE __u32 weir_queue_at(const struct weir_plan *plan, __u32 place)
{
	return plan->order[place % WEIR_MAX_QUEUES] % WEIR_MAX_QUEUES;
}

/* A search among the queues at some places of a plan's order. */
struct weir_search {
	__u64 now;
	__u64 penalty; /* of the best so far */
	__u32 queue;
	__u32 cost_ns;
	__u16 first, count, start;
	__u8 stride, limit;
	__u8 failures; /* unless 0: take only a queue that fails clearly less than this run */
	bool idle_only;
	bool quiet;
};

/*
 * Makes the compiler read memory again instead of keeping earlier values on the stack. Linux 6.1
 * allows a chain of calls 512 bytes in all, and a search is at the end of a long one.
 */
WEIR_INLINE void weir_reread(void)
{
	__asm__ volatile("" ::: "memory");
}

/* The time that the request would lose on this queue, compared with an idle one of normal pace. */
WEIR_INLINE __u64 weir_penalty(const struct weir_plan *plan, const struct weir_outlook *queue,
			       const struct weir_search *search)
{
	__u64 slow, late;

	if (weir_is_out(queue, search->now))
		return WEIR_OUT + queue->outstanding;
	if (queue->outstanding && (queue->strikes || search->now > queue->reply_due_ns)) {
		weir_reread();
		if (weir_is_down(queue, search->now, plan->round_trip_ns, search->quiet))
			return WEIR_NEVER + queue->outstanding;
		weir_reread();
		if (weir_is_due_a_retry(queue, search->now, plan->round_trip_ns))
			return 0;
	}
	weir_reread();
	slow = (__u64)search->cost_ns * queue->slowness / 16;
	/* Only a request can show that a slow queue has recovered. */
	if (!queue->outstanding)
		return slow &
		       weir_mask_if_below(search->now, queue->free_at_ns + WEIR_REMEASURE_NS);
	/* A request that is late already may well be later still. */
	late = weir_excess(search->now, queue->free_at_ns + plan->round_trip_ns) / 2 &
	       weir_mask_if_below(weir_excused(queue), queue->outstanding);
	return weir_excess(queue->free_at_ns, search->now) + queue->doubt_ns + late + slow;
}

/* Takes the queue at the search's step'th place if it is better. Returns whether to go on. */
WEIR_INLINE bool weir_consider(const struct weir_plan *plan, const struct weir_board *board,
			       struct weir_search *search, __u32 step)
{
	__u32 offset = search->start + step * search->stride;
	const struct weir_outlook *outlook;
	__u64 penalty;
	__u32 queue;

	if (step >= search->limit || !search->penalty)
		return false;
	queue = weir_queue_at(
		plan, search->first + (offset >= search->count ? offset - search->count : offset));
	outlook = &board->queues[queue];
	/* Without this, the compiler computes the address again for each field. */
	__asm__("" : "+r"(outlook));
	if (search->idle_only && outlook->outstanding)
		return true;
	if (search->failures && !weir_fails_more_than(search->failures, outlook))
		return true;
	penalty = weir_penalty(plan, outlook, search);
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
		weir_reread();
	return 0;
}

/* Looks at up to most of the count queues from place first on, beginning start places in. */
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
	/* One server's queues are neighbours and die together, so spread the looks evenly. */
	search->stride = count / search->limit;
	weir_search_queues(plan, board, search);
}

/*
 * How many queues, from the start of the order, a type may use when its own are all down. A type
 * that gets no replies leaves a group set by hand only for queues that are known to be out.
 */
WEIR_INLINE __u32 weir_fallback_count(const struct weir_plan *plan, __u32 type, __u64 penalty)
{
	const struct weir_group *last_pooled = &plan->groups[WEIR_DEFAULT_GROUP];

	if (penalty >= WEIR_OUT || weir_gets_replies(plan, type))
		return plan->count;
	return weir_group_of(plan, type) == WEIR_DEFAULT_GROUP ?
		       last_pooled->first + last_pooled->count :
		       0;
}

/*
 * The policy auto. Given a run of failures, it takes only a queue that is up and fails less, and
 * may return WEIR_NO_QUEUE.
 */
WEIR_INLINE __u32 weir_pick_least_work(const struct weir_plan *plan, const struct weir_board *board,
				       const struct weir_pick *pick, __u32 failures)
{
	const struct weir_group *group = &plan->groups[weir_group_of(plan, pick->type)];
	struct weir_search search = { .now = pick->now,
				      .penalty = 2 * WEIR_OUT,
				      .queue = WEIR_NO_QUEUE,
				      .failures = failures,
				      .quiet = pick->quiet,
				      .cost_ns = weir_cost_of(plan, pick->type).mean_ns };

	weir_search_among(plan, board, &search, group->first, group->count, pick->turn,
			  WEIR_OWN_CANDIDATES);
	search.idle_only = true;
	weir_search_among(plan, board, &search, group->first + group->count, group->spare,
			  pick->random, WEIR_SPARE_CANDIDATES);
	/* Waiting behind cheaper requests is better than a dead queue. */
	search.idle_only = false;
	if (search.penalty >= WEIR_NEVER)
		weir_search_among(plan, board, &search, 0,
				  weir_fallback_count(plan, pick->type, search.penalty),
				  pick->random, WEIR_OWN_CANDIDATES);
	return failures && search.penalty >= WEIR_NEVER ? WEIR_NO_QUEUE : search.queue;
}

/* The queue's length for jsq2. If it is due a retry, its requests are about to be written off. */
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
	/* Two different places at random. */
	a = (pick->random & 0xffff) * plan->count >> 16;
	b = (a + 1 + ((pick->random >> 16) * (plan->count - 1) >> 16)) % plan->count;
	return weir_length_at(plan, board, b, pick->now) <
			       weir_length_at(plan, board, a, pick->now) ?
		       b :
		       a;
}

/* The tracer defines this, to learn that the policy's own choice was passed over. */
#ifndef WEIR_NOTE_DETOUR
#define WEIR_NOTE_DETOUR()
#endif

/* The plan must have a queue in use; every group then has one too. */
WEIR_INLINE __u32 weir_pick_queue(const struct weir_plan *plan, const struct weir_board *board,
				  enum weir_policy policy, const struct weir_pick *pick)
{
	if (policy != WEIR_POLICY_AUTO) {
		__u32 queue = weir_queue_at(plan, weir_pick_place(plan, board, policy, pick));
		const struct weir_outlook *outlook = &board->queues[queue];

		if (!weir_is_down(outlook, pick->now, plan->round_trip_ns, pick->quiet) ||
		    !(weir_is_out(outlook, pick->now) || weir_gets_replies(plan, pick->type)))
			return queue;
		WEIR_NOTE_DETOUR();
	}
	return weir_pick_least_work(plan, board, pick, 0);
}

/*
 * A queue that is avoided for its failures, and should get this request as a trial instead of the
 * chosen queue; or WEIR_NO_QUEUE. Trials are drawn at random from all clients' requests, since the
 * queue's own clients may have asked for what fails anywhere. The first few settle that, and are
 * drawn four times as often.
 */
WEIR_INLINE __u32 weir_pick_trial(const struct weir_plan *plan, const struct weir_board *board,
				  enum weir_policy policy, const struct weir_pick *pick,
				  const struct weir_outlook *chosen)
{
	const struct weir_group *group = &plan->groups[weir_group_of(plan, pick->type)];
	bool grouped = weir_uses_groups(policy);
	__u32 sixteenth = pick->random >> 28, draw = pick->random & 0xffff, queue;
	const struct weir_outlook *outlook;
	__u64 wait;

	if (sixteenth >= 4 || pick->quiet || chosen->failures)
		return WEIR_NO_QUEUE;
	queue = weir_queue_at(plan, grouped ? group->first + (draw * group->count >> 16) :
					      draw * plan->count >> 16);
	outlook = &board->queues[queue];
	if (!weir_fails_more_than(outlook->failures, chosen) ||
	    (sixteenth && outlook->trials >= WEIR_FEWEST_FAILURES))
		return WEIR_NO_QUEUE;
	wait = WEIR_TRIAL_NS << weir_least(outlook->trials, WEIR_MAX_TRIAL_DOUBLINGS);
	if (pick->now < outlook->free_at_ns + wait ||
	    weir_is_down(outlook, pick->now, plan->round_trip_ns, false))
		return WEIR_NO_QUEUE;
	return queue;
}

/* Takes what weir_pick_queue() gave, and returns the queue to use once failures are considered. */
WEIR_INLINE __u32 weir_avoid_failing(const struct weir_plan *plan, struct weir_board *board,
				     enum weir_policy policy, const struct weir_pick *pick,
				     __u32 queue)
{
	__u32 failures = board->queues[queue % WEIR_MAX_QUEUES].failures, other;

	other = failures < WEIR_FEWEST_FAILURES ? WEIR_NO_QUEUE :
						  weir_pick_least_work(plan, board, pick, failures);
	if (other != WEIR_NO_QUEUE) {
		WEIR_NOTE_DETOUR();
		queue = other;
	}
	other = weir_pick_trial(plan, board, policy, pick, &board->queues[queue % WEIR_MAX_QUEUES]);
	if (other == WEIR_NO_QUEUE)
		return queue;
	WEIR_NOTE_DETOUR();
	board->queues[other].trials += board->queues[other].trials < 0xff;
	return other;
}

/* An idle queue for the clone of a request, or -1. Under auto it is never a cheaper group's. */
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

#endif
