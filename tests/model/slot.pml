/* SPDX-License-Identifier: MIT */
/*
 * One slot of bpf/allreduce/slot.h and bpf/allreduce/quorum.h, and the ranks that use it, for spin.
 *
 * The network is the set of all packets ever sent. Any of them may arrive at any time, any number
 * of times or never, which is every loss, duplication, reordering and delay. The job may be
 * restarted at any moment, and its old packets stay in that set. The deadline may pass whenever.
 *
 * Define RANKS, QUORUM, ROUNDS and EPOCHS. Each BUG_ macro takes out one guard.
 */

#define ALL		  ((1 << RANKS) - 1)
#define BIT(rank)	  (1 << (rank))
#define AT(epoch, round)  ((epoch) * ROUNDS + (round))
#define COUNT(mask)	  (((mask) & 1) + ((mask) >> 1 & 1) + ((mask) >> 2 & 1))
/* In a sum, which is otherwise a mask of its terms: one that is of another round, or there twice. */
#define SPOILT 128

/* The network. A result is not 0 once it has been sent. */
byte values[EPOCHS * ROUNDS], absences[EPOCHS * ROUNDS], results[EPOCHS * ROUNDS];

/* The box. */
byte epoch, seq, arrived, standing, sums[2];

/* The round that each rank is in. */
byte rounds[RANKS];

#ifdef BUG_EPOCH
#define SAME_RUN(e) true
#else
#define SAME_RUN(e) (e == epoch)
#endif

#ifdef BUG_PARITY
#define IS_OPEN(e, n) (SAME_RUN(e) && n % 2 == seq % 2)
#else
#define IS_OPEN(e, n) (SAME_RUN(e) && n == seq)
#endif

#ifdef BUG_DUPLICATE
#define IS_NEW(rank) true
#else
#define IS_NEW(rank) !(arrived & BIT(rank))
#endif

#ifdef BUG_STANDBY
#define ALL_LISTEN true
#else
#define ALL_LISTEN ((arrived | standing) == ALL)
#endif

inline add(rank, e, n)
{
	sums[seq % 2] = (arrived -> sums[seq % 2] : 0);
	sums[seq % 2] = sums[seq % 2] | BIT(rank) |
			(e != epoch || n != seq || (arrived & BIT(rank)) -> SPOILT : 0);
	arrived = arrived | BIT(rank)
}

inline complete()
{
	results[AT(epoch, seq)] = sums[seq % 2];
	arrived = 0;
	standing = 0;
	seq++
}

inline take_packet(rank, e, n, is_value)
{
	if
	:: seq < ROUNDS && IS_OPEN(e, n) ->
		if
		:: is_value && IS_NEW(rank) -> add(rank, e, n)
		:: !is_value -> standing = standing | BIT(rank)
		:: else
		fi;
		if
		:: arrived == ALL -> complete()
		:: arrived != ALL && ALL_LISTEN && COUNT(arrived) >= QUORUM -> complete()
		:: arrived != ALL /* the deadline is still to come */
		fi
	:: e == epoch && n + 1 == seq ->
		/* A repeat gets the last result again, which must be what the others got. */
		assert(sums[n % 2] == results[AT(e, n)])
	:: else
	fi
}

active proctype box()
{
	byte rank, e, n;

end:	do
	:: atomic {
		select(rank : 0 .. RANKS - 1);
		select(e : 0 .. EPOCHS - 1);
		select(n : 0 .. ROUNDS - 1);
		if
		:: values[AT(e, n)] & BIT(rank) -> take_packet(rank, e, n, true)
		:: absences[AT(e, n)] & BIT(rank) -> take_packet(rank, e, n, false)
		:: else
		fi;
		/* No rank can be left asking for a result that is gone. */
		for (rank : 0 .. RANKS - 1) {
			assert(rounds[rank] + 1 >= seq)
		}
		rank = 0; e = 0; n = 0
	}
	:: atomic {
		epoch + 1 < EPOCHS ->
		epoch++;
		seq = 0; arrived = 0; standing = 0; sums[0] = 0; sums[1] = 0;
		for (rank : 0 .. RANKS - 1) {
			rounds[rank] = 0
		}
		rank = 0
	}
	od
}

#define HERE AT(epoch, rounds[rank])

active [RANKS] proctype worker()
{
	byte rank = _pid - 1;

end:	do
	:: d_step { rounds[rank] < ROUNDS -> values[HERE] = values[HERE] | BIT(rank) }
	:: d_step {
		rounds[rank] < ROUNDS && QUORUM < RANKS ->
		absences[HERE] = absences[HERE] | BIT(rank)
	}
	:: d_step {
		rounds[rank] < ROUNDS && results[HERE] ->
		assert(!(results[HERE] & SPOILT) && COUNT(results[HERE]) >= QUORUM);
		assert((results[HERE] & values[HERE]) == results[HERE]);
#ifdef BUG_FINISHES
		/* No bug, but its failure shows that the model gets to the end. */
		assert(epoch + 1 < EPOCHS || rounds[rank] + 1 < ROUNDS);
#endif
		rounds[rank]++
	}
	od
}
