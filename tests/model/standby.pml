/* SPDX-License-Identifier: MIT */
/*
 * Calls that overlap while they wait to be confirmed, and a move to the standby at any moment:
 * user/lib/engine/failover.c, for spin.
 *
 * slot.pml shows that a round's result is right, and the same for all. So here a call or a
 * confirmation is one step, which each rank may take at any time once all have sent their part to
 * the same box. A rank that has moved takes nothing more from the first box.
 *
 * It has two ranks. Define CALLS; DEPTH, which is how many may be unconfirmed at once; and MOVES. A
 * rank that is stuck shows as an invalid end state. At the first box it shows only with MOVES 0.
 */

#define FIRST	0
#define STANDBY 1
#define OTHER	(1 - rank)
#define MINE	(2 * box[rank] + rank)
#define THEIRS	(2 * box[rank] + OTHER)

/* What each rank has sent to each box, at 2 * box + rank. */
byte first_calls[4], opened[4];	 /* its nth opening there is of call first_calls + n */
byte sent[4], counts[8];	 /* its confirmations: how many, and the last two */

/* Each rank's own state. Calls are counted from the first. */
byte box[2], has[2], confirmed[2], ended[2];
bool confirming[2], comparing[2];

#define COUNT_OF(who) counts[2 * (who) + (sent[MINE] - 1) % 2]
#ifdef BUG_MOST
#define AGREED (COUNT_OF(MINE) > COUNT_OF(THEIRS) -> COUNT_OF(MINE) : COUNT_OF(THEIRS))
#else
#define AGREED (COUNT_OF(MINE) < COUNT_OF(THEIRS) -> COUNT_OF(MINE) : COUNT_OF(THEIRS))
#endif

#ifdef BUG_UNCONFIRMED
#define MAY_END (ended[rank] < has[rank])
#else
#define MAY_END (ended[rank] < confirmed[rank])
#endif

#ifdef BUG_TELLS_ONCE
#define HAS_NEWS (has[rank] > (sent[MINE] -> COUNT_OF(MINE) : 0))
#else
#define HAS_NEWS (has[rank] > confirmed[rank])
#endif

#define NEXT_CALL  (first_calls[MINE] + opened[MINE])
#define IS_RUNNING (ended[rank] < CALLS && !comparing[rank])

inline confirm()
{
	sent[MINE]++;
	COUNT_OF(MINE) = has[rank];
	confirming[rank] = true
}

active [2] proctype worker()
{
	byte rank = _pid;

	do
	:: d_step {
		IS_RUNNING && NEXT_CALL < CALLS && NEXT_CALL < ended[rank] + DEPTH ->
		opened[MINE]++
	}
	:: d_step {
		IS_RUNNING && has[rank] < NEXT_CALL &&
		has[rank] - first_calls[MINE] < opened[THEIRS] ->
		/* The box has added this call to the same call of the other rank. */
		assert(first_calls[MINE] == first_calls[THEIRS]);
		has[rank]++
	}
	:: d_step { IS_RUNNING && !confirming[rank] && HAS_NEWS -> confirm() }
	:: d_step {
		ended[rank] < CALLS && confirming[rank] && sent[THEIRS] >= sent[MINE] ->
		confirming[rank] = false;
		if
		:: comparing[rank] ->
#ifndef BUG_OWN_COUNT
			confirmed[rank] = AGREED;
#endif
			/* It repeats the calls from here on, so it must still have their inputs. */
			assert(confirmed[rank] >= ended[rank]);
			first_calls[MINE] = confirmed[rank];
			has[rank] = confirmed[rank];
			comparing[rank] = false
		:: else -> confirmed[rank] = AGREED
		fi;
		assert(confirmed[rank] <= has[rank])
	}
	:: d_step { IS_RUNNING && MAY_END -> ended[rank]++ }
	/* The first box may be lost at any time. */
	:: d_step {
		MOVES && ended[rank] < CALLS && box[rank] == FIRST ->
		box[rank] = STANDBY;
		comparing[rank] = true;
		confirm()
	}
	/* The other has closed, and will not come. So this one returns with what it has. */
	:: d_step {
		comparing[rank] && ended[OTHER] == CALLS && box[OTHER] == FIRST &&
		ended[rank] < CALLS ->
		assert(has[rank] == CALLS);
		ended[rank] = CALLS
	}
	:: ended[rank] == CALLS -> break
	od
}
