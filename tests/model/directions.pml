/* SPDX-License-Identifier: MIT */
/*
 * Rounds with a direction in a tree: one slot of bpf/allreduce/slot.h and uplink.h, for spin.
 *
 * The root has rank 0 and a box below, which has ranks 1 and 2. So seats are not ranks, and the
 * rank that a direction names is often at no seat of a box. Each round has any direction.
 *
 * Any packet ever sent may arrive at any time, as in slot.pml. A rank's may also come padded to
 * fetch a result, whether or not it was asked to, and a box may grow a header, as TC does.
 */

#define ROOT  0
#define BELOW 1
/* The members are numbered 2 * box + seat. */
#define BOX_MEMBER	1
#define BIT(n)		(1 << (n))
#define SPOILT		128

#define EVERYONE 1
#define TO	 2
#define FROM	 3

/* Each round's direction, and the rank that it names. */
byte kinds[ROUNDS], named[ROUNDS];

/* The network, but for the ranks' packets. Bit 0 is a header alone, and bit 1 a full packet. */
byte partials[ROUNDS], downs[ROUNDS];
byte partial_sums[ROUNDS], down_sums[ROUNDS];
bool partial_names_own[ROUNDS];
byte answered[ROUNDS]; /* the ranks that have been sent a result that they take */

/* The boxes. Buffers are numbered 2 * box + round % 2, and an audience is a mask of seats. */
byte seq[2], arrived[2], sums[4], audiences[4];
bool has_values[4], is_here[4], undelivered[4];

byte rounds[3];

/* The packet in hand, and loop counters. */
hidden byte box, seat, n, sum, other, rank;
hidden byte is_full, names_own;

#define AT	   (2 * box + n % 2)
#define RIGHT_SUM  (kinds[n] == FROM -> BIT(named[n]) : 7)
#define NEEDS(r)   (kinds[n] == EVERYONE || (kinds[n] == TO) == (named[n] == (r)))
#define BELOW_NEEDS (kinds[n] == EVERYONE || (kinds[n] == TO) == (named[n] != 0))
#define ELSEWHERE  (kinds[n] == TO -> 0 : 3)

inline send_result(to, with_values)
{
	if
	:: 2 * box + to == BOX_MEMBER ->
		downs[n] = downs[n] | BIT(with_values);
		down_sums[n] = (with_values -> sums[AT] : down_sums[n])
	:: else ->
		rank = (box == ROOT -> 0 : 1 + to);
		if
		:: with_values && NEEDS(rank) ->
			assert(sums[AT] == RIGHT_SUM);
			answered[n] = answered[n] | BIT(rank)
		:: !with_values && !NEEDS(rank) -> answered[n] = answered[n] | BIT(rank)
		:: else /* a rank takes only a result of the length that it expects */
		fi
	fi
}

inline publish()
{
	/* Values go to exactly the seats at or below which some rank lacks them. */
	assert(audiences[AT] == (box == ROOT -> NEEDS(0) | BELOW_NEEDS << 1 :
						NEEDS(1) | NEEDS(2) << 1));
	undelivered[AT] = false;
	for (other : 0 .. 1) {
		send_result(other, (is_full && (audiences[AT] & BIT(other))))
	}
}

inline deliver()
{
	if
	:: is_full && undelivered[AT] -> publish()
	:: is_full && !undelivered[AT] &&
	   ((audiences[AT] & BIT(seat)) || 2 * box + seat == BOX_MEMBER) ->
		send_result(seat, true)
	:: !is_full && !(audiences[AT] & BIT(seat)) -> send_result(seat, false)
	:: else /* it asks for a packet that can carry the values */
	fi
}

inline send_partial()
{
	if
	:: is_full || !has_values[AT] ->
		partials[n] = partials[n] | BIT(is_full);
		partial_sums[n] = sums[AT];
#ifdef BUG_NAMES_OWN
		partial_names_own[n] = true
#else
		partial_names_own[n] = is_here[AT]
#endif
	:: else
	fi
}

inline add()
{
	if
	:: !arrived[box] ->
		sums[AT] = 0; has_values[AT] = false; is_here[AT] = false;
		audiences[AT] = ELSEWHERE
	:: else
	fi;
	if
	:: kinds[n] != EVERYONE && names_own ->
		is_here[AT] = true;
		audiences[AT] = (kinds[n] == TO -> BIT(seat) : 3 - BIT(seat))
	:: else
	fi;
	if
	:: kinds[n] != FROM || names_own ->
		sums[AT] = sums[AT] | sum | (sums[AT] & sum -> SPOILT : 0);
		has_values[AT] = is_full
	:: else
	fi;
	arrived[box] = arrived[box] | BIT(seat)
}

inline complete()
{
	arrived[box] = 0;
	undelivered[AT] = true;
	seq[box]++
}

#ifdef BUG_ONLY_SENDERS
#define IS_GATHERED (arrived[box] == 3 || (kinds[n] == FROM && arrived[box] && is_here[AT]))
#else
#define IS_GATHERED (arrived[box] == 3)
#endif

inline take_from_member()
{
	if
	:: n == seq[box] && !(arrived[box] & BIT(seat)) -> add()
	:: else
	fi;
	if
	:: n == seq[box] && IS_GATHERED && box == ROOT -> complete(); deliver()
	:: n == seq[box] && IS_GATHERED && box == BELOW -> send_partial()
	:: n + 1 == seq[box] -> deliver()
	:: else
	fi
}

/* A header alone means that the values came from here, or that no rank here gets them. */
inline take_from_parent()
{
	if
	:: n == seq[box] && IS_GATHERED ->
#ifdef BUG_HEADER_REPLACES
		sums[AT] = (is_full -> down_sums[n] : 0);
#else
		sums[AT] = (is_full -> down_sums[n] : sums[AT]);
#endif
		has_values[AT] = has_values[AT] || is_full;
		complete();
		if
		:: is_full || !audiences[AT] -> publish()
		:: else
		fi
	:: else
	fi
}

/* A round that both boxes are past can have no more effect. Forgetting it saves states. */
inline check_and_forget()
{
	/* No member can be left asking for a result that is gone. */
	assert(rounds[0] + 1 >= seq[ROOT] && seq[BELOW] + 1 >= seq[ROOT] &&
	       rounds[1] + 1 >= seq[BELOW] && rounds[2] + 1 >= seq[BELOW]);
	if
	:: seq[BELOW] >= 2 ->
		n = seq[BELOW] - 2;
		kinds[n] = EVERYONE; named[n] = 0; answered[n] = 0;
		partials[n] = 0; partial_sums[n] = 0; partial_names_own[n] = false;
		downs[n] = 0; down_sums[n] = 0
	:: else
	fi
}

#ifdef BUG_RANK_FOR_SEAT
#define NAMES_OWN (named[n] == seat)
#else
#define NAMES_OWN (named[n] == rank)
#endif

inline from_rank(r, round, padded)
{
	n = round; rank = r; box = r > 0; seat = r == 2;
	names_own = NAMES_OWN;
	is_full = padded || kinds[n] != FROM || named[n] == rank;
	sum = (kinds[n] != FROM || named[n] == rank -> BIT(rank) : 0);
	take_from_member()
}

inline from_box(round, length)
{
	n = round; box = ROOT; seat = 1;
	names_own = partial_names_own[n]; is_full = length; sum = partial_sums[n];
	take_from_member()
}

active proctype tree()
{
	byte r, round, length;

end:	do
	:: atomic {
		select(r : 0 .. 2);
		select(round : 0 .. ROUNDS - 1);
		select(length : 0 .. 1);
		if
		:: !kinds[round] && rounds[r] == round ->
			if
			:: kinds[round] = EVERYONE
			:: kinds[round] = TO; named[round] = 0
			:: kinds[round] = TO; named[round] = 1
			:: kinds[round] = TO; named[round] = 2
			:: kinds[round] = FROM; named[round] = 0
			:: kinds[round] = FROM; named[round] = 1
			:: kinds[round] = FROM; named[round] = 2
			fi
		:: d_step { kinds[round] && rounds[r] >= round -> from_rank(r, round, length) }
		:: d_step { !r && (partials[round] & BIT(length)) -> from_box(round, length) }
		:: d_step {
			!r && (downs[round] & BIT(length)) ->
			n = round; box = BELOW; is_full = length;
			take_from_parent()
		}
		:: rounds[r] == round && (answered[round] & BIT(r)) -> rounds[r]++
		:: else
		fi;
		d_step { check_and_forget(); r = 0; round = 0; length = 0 };
#ifdef BUG_FINISHES
		/* No bug, but its failure shows that the model gets to the end. */
		assert(rounds[0] + rounds[1] + rounds[2] < 3 * ROUNDS)
#endif
	}
	od
}
