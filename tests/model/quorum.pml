/* SPDX-License-Identifier: MIT */
/*
 * A quorum that counts ranks where seats have several: bpf/allreduce/quorum.h in a tree, for spin.
 * The root has rank 0 and a box below, which has ranks 1 and 2. A host speaks as that box does.
 *
 * Any packet ever sent may arrive at any time, as in slot.pml, and the deadline may pass whenever.
 */

#define ROOT	    0
#define BELOW	    1
#define BIT(n)	    (1 << (n))
#define COUNT(mask) (((mask) & 1) + ((mask) >> 1 & 1) + ((mask) >> 2 & 1))

/* The network: the ranks that have sent an opening or an absence, and what the boxes have sent. */
byte openings[ROUNDS], absences[ROUNDS];
/* Bit m / 2 is a packet that names the ranks m. Only the one that names both is no absence. */
byte ups[ROUNDS];
byte results[2 * ROUNDS]; /* the ranks that a box says took part, at 2 * round + box */

/* The boxes' open rounds. arrived and standing are masks of seats. */
byte seq[2], arrived[2], standing[2], ranks[2], arrivals[2];

byte rounds[3];

#define ALL_HAVE_SPOKEN(box) ((arrived[box] | standing[box]) == 3)
#ifdef BUG_SPEAKS_EARLY
#define BELOW_MAY_SPEAK true
#else
#define BELOW_MAY_SPEAK ALL_HAVE_SPOKEN(BELOW)
#endif

#ifdef BUG_COUNTS_AGAIN
#define NEW(box, named) (arrivals[box] < 3 -> named : 0)
#else
#define NEW(box, named) ((named) & ~ranks[box])
#endif

#ifdef BUG_BELOW_DECIDES
#define DECIDES(box) true
#else
#define DECIDES(box) (box == ROOT)
#endif

inline complete(box, result)
{
	results[2 * seq[box] + box] = result;
	arrived[box] = 0; standing[box] = 0; ranks[box] = 0; arrivals[box] = 0;
	seq[box]++
}

inline take(box, seat, named, is_absence)
{
	if
	:: !(arrived[box] & BIT(seat)) ->
		arrivals[box] = arrivals[box] + COUNT(NEW(box, named));
		ranks[box] = ranks[box] | named
	:: else
	fi;
	if
	:: is_absence -> standing[box] = standing[box] | BIT(seat)
	:: else -> arrived[box] = arrived[box] | BIT(seat)
	fi;
	if
	:: box == BELOW && BELOW_MAY_SPEAK -> ups[round] = ups[round] | BIT(ranks[BELOW] / 2)
	:: else
	fi;
	if
	:: DECIDES(box) && ALL_HAVE_SPOKEN(box) && arrivals[box] >= QUORUM ->
		complete(box, ranks[box])
	:: box == BELOW || arrived[box] != 3 /* the deadline is still to come */
	fi
}

active proctype tree()
{
	byte rank, round, some, box, result;

end:	do
	:: atomic {
		select(rank : 0 .. 2);
		box = rank > 0;
		round = rounds[rank];
		result = (round < ROUNDS -> results[2 * round + box] : 0);
		if
		:: round < ROUNDS -> openings[round] = openings[round] | BIT(rank)
		:: round < ROUNDS -> absences[round] = absences[round] | BIT(rank)
		:: result ->
			assert(COUNT(result) >= QUORUM);
			assert((result & openings[round]) == result);
			assert(result == results[2 * round + ROOT]);
			rounds[rank]++
		/* A box takes packets only for its open round. */
		:: seq[box] < ROUNDS && (openings[seq[box]] & BIT(rank)) ->
			round = seq[box];
			take(box, (rank == 2), BIT(rank), false)
		:: seq[box] < ROUNDS && (absences[seq[box]] & BIT(rank)) ->
			round = seq[box];
			take(box, (rank == 2), 0, true)
		:: !rank && seq[ROOT] < ROUNDS ->
			round = seq[ROOT];
			select(some : 0 .. 3);
			if
			:: ups[round] & BIT(some) -> take(ROOT, 1, (2 * some), (some != 3))
			:: else
			fi
		:: !rank && seq[BELOW] < seq[ROOT] && BELOW_MAY_SPEAK ->
			complete(BELOW, results[2 * seq[BELOW] + ROOT])
		:: else
		fi;
		/* No member can be left asking for a result that is gone. */
		assert(rounds[0] + 1 >= seq[ROOT] && seq[BELOW] + 1 >= seq[ROOT] &&
		       rounds[1] + 1 >= seq[BELOW] && rounds[2] + 1 >= seq[BELOW]);
#ifdef BUG_FINISHES
		/* No bug, but its failure shows that the model gets to the end. */
		assert(rounds[0] + rounds[1] + rounds[2] < 3 * ROUNDS);
#endif
		/* A round that all have left has no more effect. This keeps the search small. */
		if
		:: rounds[0] && rounds[1] && rounds[2] ->
			for (round : 0 .. ROUNDS - 1) {
				if
				:: rounds[0] > round && rounds[1] > round && rounds[2] > round ->
					openings[round] = 0; absences[round] = 0; ups[round] = 0;
					results[2 * round] = 0; results[2 * round + 1] = 0
				:: else
				fi
			}
		:: else
		fi;
		rank = 0; round = 0; some = 0; box = 0; result = 0
	}
	od
}
