/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A queue's outlook is what the box predicts of it: when it will be free, and whether it is
 * healthy. Its ledger holds the running totals behind that. This file reads the outlook's health,
 * and updates both for each request, reply and ICMP error. Like pick.h, it is plain C for both the
 * XDP program and user space.
 */
#ifndef WEIR_OUTLOOK_H
#define WEIR_OUTLOOK_H

#include <stdbool.h>

#include "layout.h"

#define WEIR_INLINE static inline __attribute__((always_inline))

/* A queue this far past its expected reply is taken for dead, or for having lost the request. */
#define WEIR_SILENCE_NS 20000000ULL
/* It is retried after twice that. Each unanswered retry is a strike, and doubles the wait. */
#define WEIR_MAX_DOUBLINGS 6
#define WEIR_MAX_STRIKES   8
/* This many late requests say nothing of a resolver, which may be waiting for other servers. */
#define WEIR_RECURSIONS 2
/* How long ICMP or a probe keeps a queue out of use, unless the controller renews that. */
#define WEIR_VERDICT_NS 3000000000ULL

/* No shorter run of failures counts against a queue, however well the others do. */
#define WEIR_FEWEST_FAILURES 4

/*
 * The most that one reply counts for, as a multiple of its type's cost. One stall says little about
 * a core. A resolver's answers are often late through no fault of its own, so they count less.
 */
#define WEIR_OUTLIER_FACTOR   8ULL
#define WEIR_RECURSION_FACTOR 2ULL

/* How many replies it takes before a queue can be called slow. */
#define WEIR_PACE_SAMPLES 32

/*
 * All ones if a < b, else 0. These three have no branches, each of which would double the
 * verifier's work in a loop.
 */
WEIR_INLINE __u64 weir_mask_if_below(__u64 a, __u64 b)
{
	__u64 mask = (__s64)(a - b) >> 63;

	__asm__("" : "+r"(mask));
	return mask;
}

/* a - b, or 0 if that would be negative. */
WEIR_INLINE __u64 weir_excess(__u64 a, __u64 b)
{
	return (a - b) & ~weir_mask_if_below(a, b);
}

WEIR_INLINE __u64 weir_least(__u64 a, __u64 b)
{
	return a - weir_excess(a, b);
}

/* How long the queue's next reply is overdue; 0 if it holds no request. */
WEIR_INLINE __u64 weir_silence_ns(const struct weir_outlook *queue, __u64 now, __u32 round_trip_ns)
{
	return weir_excess(now, queue->reply_due_ns + round_trip_ns) &
	       weir_mask_if_below(0, queue->outstanding);
}

/* How many of the queue's requests may be late although it is healthy. */
WEIR_INLINE __u32 weir_excused(const struct weir_outlook *queue)
{
	return queue->may_recurse * WEIR_RECURSIONS;
}

/* Whether replies have stopped. The queue may only have lost a request, or stalled. */
WEIR_INLINE bool weir_is_silent(const struct weir_outlook *queue, __u64 now, __u32 round_trip_ns)
{
	__u64 late =
		queue->outstanding &
		weir_mask_if_below(WEIR_SILENCE_NS, weir_silence_ns(queue, now, round_trip_ns));

	return queue->strikes + late > weir_excused(queue);
}

/* Whether it has answered a probe since its reply fell due. */
WEIR_INLINE bool weir_is_proven_alive(const struct weir_outlook *queue)
{
	return queue->probe_answered_ns > queue->reply_due_ns;
}

/* Whether to write off its requests and try it again. While it is probed, it must answer first. */
WEIR_INLINE bool weir_is_due_a_retry(const struct weir_outlook *queue, __u64 now,
				     __u32 round_trip_ns)
{
	__u64 wait = 2 * WEIR_SILENCE_NS << weir_least(queue->strikes, WEIR_MAX_DOUBLINGS);

	return weir_silence_ns(queue, now, round_trip_ns) > wait &&
	       (now >= queue->probed_until_ns || weir_is_proven_alive(queue));
}

/*
 * Whether ICMP or probes have shown the queue to be of no use. Silence alone is only a suspicion.
 */
WEIR_INLINE bool weir_is_out(const struct weir_outlook *queue, __u64 now)
{
	return now < queue->out_until_ns;
}

/* Whether to keep a request away. One that expects no reply cannot test a silent queue. */
WEIR_INLINE bool weir_is_down(const struct weir_outlook *queue, __u64 now, __u32 round_trip_ns,
			      bool quiet)
{
	if (weir_is_out(queue, now))
		return true;
	return weir_is_silent(queue, now, round_trip_ns) &&
	       (!weir_is_due_a_retry(queue, now, round_trip_ns) ||
		(quiet && !weir_is_proven_alive(queue)));
}

/*
 * Whether so many failures in a row are the server's fault. Some requests fail on any server. If
 * they are a share p of all, as another queue shows, they form runs by chance. Chance gives a run
 * of (4 + 8p) / (1 - p) once in 10,000 at most.
 */
WEIR_INLINE bool weir_is_beyond_chance(__u64 failures, __u64 others_share)
{
	return failures * (WEIR_WHOLE_SHARE - others_share) >=
	       WEIR_FEWEST_FAILURES * (WEIR_WHOLE_SHARE + 2 * others_share);
}

WEIR_INLINE bool weir_fails_more_than(__u32 failures, const struct weir_outlook *other)
{
	return weir_is_beyond_chance(weir_excess(failures, other->failures), other->failure_share);
}

WEIR_INLINE void weir_update_outlook(struct weir_outlook *queue, const struct weir_ledger *ledger)
{
	queue->outstanding = weir_least(ledger->sent.requests - ledger->done.requests, 0xffff);
	queue->doubt_ns = ledger->sent.doubt_ns - ledger->done.doubt_ns;
}

/* Notes a request that expects a reply. The caller keeps the new ledger->sent for that reply. */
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
	/*
	 * Only an idle queue gets a new due time, or a dead one under load would never look silent.
	 */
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

/* The request's service time. It began when it arrived, or when the one before it ended. */
WEIR_INLINE __u64 weir_service_ns(const struct weir_ledger *ledger, const struct weir_reply *reply)
{
	__u64 arrived = reply->sent_ns + reply->round_trip_ns;

	return weir_excess(reply->now, arrived + weir_excess(ledger->last_reply_ns, arrived));
}

/* Updates the queue's slowness: its service times over the expected ones, in moving averages. */
WEIR_INLINE void weir_note_pace(struct weir_outlook *queue, struct weir_ledger *ledger,
				const struct weir_reply *reply)
{
	__u64 took = weir_service_ns(ledger, reply);
	__u32 expected = reply->cost_ns;

	/*
	 * A resolver's queries overlap, so most of their time is taken for the round trip. The cost
	 * that is left is smaller than the round trip's jitter, which must not look like slowness.
	 */
	if (queue->may_recurse)
		took = weir_excess(took, reply->round_trip_ns);
	took = weir_least(took, (queue->may_recurse ? WEIR_RECURSION_FACTOR : WEIR_OUTLIER_FACTOR) *
					expected);
	ledger->took_ns += ((__s64)took - ledger->took_ns) >> 6;
	ledger->expected_ns += ((__s64)expected - ledger->expected_ns) >> 6;
	/* Less than three eighths slower is within the noise of the averages. */
	took = 16ULL * ledger->took_ns / (ledger->expected_ns | 1);
	ledger->samples += ledger->samples < WEIR_PACE_SAMPLES;
	queue->slowness = took < 22 || ledger->samples < WEIR_PACE_SAMPLES ? 0 : took - 16;
}

WEIR_INLINE void weir_note_outcome(struct weir_outlook *queue, struct weir_ledger *ledger,
				   bool failed)
{
	queue->refusing = false;
	if (!failed || queue->trouble != WEIR_TROUBLE_FAILING)
		queue->out_until_ns = 0;
	if (failed) {
		queue->failure_share += (__u32)(WEIR_WHOLE_SHARE - queue->failure_share) / 32;
		queue->failures += queue->failures < 0xff;
		ledger->failures++;
	} else {
		/* Rounding up lets it reach 0. */
		queue->failure_share -= (queue->failure_share + 31U) / 32;
		queue->failures = queue->trials = 0;
		queue->successes++;
	}
}

/* Notes a request's first reply. That retires those before it too, so a lost one leaks nothing. */
WEIR_INLINE void weir_note_reply(struct weir_outlook *queue, struct weir_ledger *ledger,
				 const struct weir_reply *reply)
{
	__u64 drained, last_done = ledger->last_sent_ns + ledger->last_work_ns;

	weir_note_outcome(queue, ledger, reply->failed);
	/* A failure is quick because no work was done. */
	if (reply->cost_ns && !reply->failed)
		weir_note_pace(queue, ledger, reply);
	if ((__s32)(reply->through.requests - ledger->done.requests) > 0)
		ledger->done = reply->through;
	ledger->last_reply_ns = reply->now;
	queue->strikes = 0;
	queue->reply_due_ns = reply->now + ledger->patience_ns;
	weir_update_outlook(queue, ledger);
	drained = reply->now - reply->round_trip_ns + (ledger->sent.work_ns - ledger->done.work_ns);
	queue->free_at_ns = drained + (queue->outstanding ? weir_excess(last_done, drained) : 0);
}

WEIR_INLINE void weir_note_trouble(struct weir_outlook *queue, enum weir_trouble_kind trouble,
				   __u64 now)
{
	queue->trouble = trouble;
	queue->out_until_ns = trouble ? now + WEIR_VERDICT_NS : 0;
}

/* Notes ICMP's word that nothing listens on the queue's port. */
WEIR_INLINE void weir_note_refusal(struct weir_outlook *queue, struct weir_ledger *ledger,
				   __u64 now)
{
	weir_note_trouble(queue, WEIR_TROUBLE_REFUSING, now);
	queue->refusing = true;
	queue->strikes = 0;
	ledger->done = ledger->sent;
	weir_update_outlook(queue, ledger);
}

#endif
