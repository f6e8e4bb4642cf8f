/* SPDX-License-Identifier: MIT */
/*
 * The order of a stream's rounds, in which levels are agreed ahead of their values:
 * user/lib/engine/stream.c, for spin.
 *
 * slot.pml shows that a round's result is right. So this has one rank, whose slots get their
 * results in any order. Whatever that order is, a slot's rounds must carry the units that their
 * numbers say. Then all ranks add like with like, and the first unfinished unit can go on all.
 *
 * Define WINDOW and SECTIONS. Each section has a repair or none, as its codes show.
 */

#define RANGES	0
#define CODES	1
#define REPAIRS 2
#define VALUES	3

#ifdef BUG_SMALL_RING
#define RING 3
#else
#define RING 6
#endif

/* How many repairs each section turns out to have. */
bool true_repairs[SECTIONS];

/* The ring of sections. */
byte numbers[RING], stages[RING], left[RING], repairs[RING];

/* Each slot's place, and the number of the unit that its next round must carry. */
byte steps[WINDOW], slot_stages[WINDOW], indexes[WINDOW], units[WINDOW];
bool flying[WINDOW];

hidden byte slot, number, entry, count, before, step, stage;

/* A section has a chunk for each slot, but the last has just one. */
#define UNITS(stage, number, repair_count) \
	(stage == RANGES -> 1 : (stage == CODES -> 2 : (stage == REPAIRS -> repair_count : \
	 (number + 1 < SECTIONS -> WINDOW : 1))))
#define EXISTS(step, stage) (step >= stage && step - stage < SECTIONS)
#define LAST_STEP	    (SECTIONS + VALUES - 1)

#ifdef BUG_EARLY_VALUES
#define NEEDED_STAGE (slot_stages[slot] == VALUES -> REPAIRS : slot_stages[slot])
#else
#define NEEDED_STAGE slot_stages[slot]
#endif
#define HAS_REACHED \
	(numbers[entry] > number || (numbers[entry] == number && stages[entry] >= NEEDED_STAGE))

#ifdef BUG_GUESSES_REPAIRS
#define KNOWS_COUNT true
#else
#define KNOWS_COUNT (slot_stages[slot] != REPAIRS || HAS_REACHED)
#endif

inline begin_stage(next)
{
	stages[entry] = next;
	left[entry] = UNITS(stages[entry], numbers[entry], repairs[entry])
}

inline send()
{
	/* It is made from this section's levels, whose earlier stages are all agreed. */
	assert(numbers[entry] == number && stages[entry] == slot_stages[slot]);
	before = 0;
	for (count : 0 .. 4 * steps[slot] + slot_stages[slot] - 1) {
		step = count / 4; stage = count % 4;
		before = before + (EXISTS(step, stage) ->
				   UNITS(stage, step - stage, true_repairs[step - stage]) : 0)
	}
	assert(before + indexes[slot] == units[slot]);
	flying[slot] = true
}

/* stream_seek(), for every slot that has no round in flight. */
inline resume()
{
	for (slot : 0 .. WINDOW - 1) {
		do
		:: flying[slot] || steps[slot] > LAST_STEP -> break
		:: else ->
			if
			:: EXISTS(steps[slot], slot_stages[slot]) ->
				number = steps[slot] - slot_stages[slot];
				entry = number % RING;
				count = UNITS(slot_stages[slot], number, repairs[entry]);
				if
				:: KNOWS_COUNT && indexes[slot] >= count ->
					indexes[slot] = indexes[slot] - count
				:: indexes[slot] < count && HAS_REACHED -> send(); break
				:: else -> break
				fi
			:: else
			fi;
			steps[slot] = steps[slot] + (slot_stages[slot] == VALUES);
			slot_stages[slot] = (slot_stages[slot] + 1) % 4
		od;
		skip
	}
}

#ifdef BUG_EARLY_REUSE
#define ENDS_STAGE (!left[entry] || stages[entry] == VALUES)
#else
#define ENDS_STAGE (!left[entry])
#endif

/* stream_get(). */
inline take_result()
{
	number = steps[chosen] - slot_stages[chosen];
	entry = number % RING;
	/* Values are converted back by the levels that they were sent with. */
	assert(numbers[entry] == number);
	left[entry]--;
	if
	:: ENDS_STAGE && stages[entry] == VALUES ->
		numbers[entry] = number + RING;
		begin_stage(RANGES)
	:: ENDS_STAGE && stages[entry] == CODES ->
		repairs[entry] = true_repairs[number];
		begin_stage((repairs[entry] -> REPAIRS : VALUES))
	:: ENDS_STAGE && stages[entry] != VALUES && stages[entry] != CODES ->
		begin_stage(stages[entry] + 1)
	:: else
	fi;
	flying[chosen] = false;
	indexes[chosen] = indexes[chosen] + WINDOW;
	units[chosen] = units[chosen] + WINDOW
}

active proctype rank()
{
	byte chosen, busy;

	atomic {
		for (chosen : 0 .. SECTIONS - 1) {
			if
			:: true_repairs[chosen] = true
			:: skip
			fi
		}
		d_step {
			for (entry : 0 .. RING - 1) {
				numbers[entry] = entry;
				begin_stage(RANGES)
			}
			for (slot : 0 .. WINDOW - 1) {
				indexes[slot] = slot; units[slot] = slot
			}
			resume();
			chosen = 0
		}
	}
end:	do
	:: atomic {
		select(chosen : 0 .. WINDOW - 1);
		d_step {
			if
			:: flying[chosen] -> take_result(); resume()
			:: else
			fi;
			for (chosen : 0 .. WINDOW - 1) {
				busy = busy + flying[chosen]
			}
			/* With nothing in flight, it must have ended, since nothing wakes it. */
			assert(busy || numbers[(SECTIONS - 1) % RING] >= SECTIONS);
#ifdef BUG_FINISHES
			/* No bug, but its failure shows that the model gets to the end. */
			assert(busy > 0);
#endif
			chosen = 0; busy = 0
		}
	}
	od
}
