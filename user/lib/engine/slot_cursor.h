/* SPDX-License-Identifier: MIT */
/*
 * One data slot's way through a call. It sends the rounds of one unit, then those of the unit a
 * window further on, and so on. The rounds of a unit depend on how its values are converted:
 *
 *   plain values       PLAIN
 *   block or half      [SCALES] [CLASSES] BLOCKS
 *   element or level   [EXPONENTS], then ELEMENTS for each chunk that those were for
 *   a stream           LEVELS or ELEMENTS, as stream.h deals them
 *
 * A sparse unit starts with MAP, and then sends its nonzero blocks in batches, each as above. A new
 * wire format needs a kind here, a case in format_of(), fill() and get_values(), and a place in
 * first_round() or slot_cursor_advance().
 */
#pragma once

#include "lib/base/transport.h"
#include "lib/codec/sparse.h"
#include "lib/engine/stream.h"

/* What the round in flight carries. */
enum round_kind {
	ROUND_MAP, /* which blocks of a span some rank has values in */
	ROUND_PLAIN,
	ROUND_SCALES,  /* a chunk's scales, if no earlier round carried them */
	ROUND_CLASSES, /* which of a chunk's values are NaN or infinite, if any is */
	ROUND_BLOCKS,  /* a chunk's values, and the scales of the slot's next chunk */
	ROUND_EXPONENTS,
	ROUND_LEVELS, /* a unit of one of the stages that agree a stream's levels */
	ROUND_ELEMENTS,
};

/* The values that go through those rounds together: a unit, or one batch of a sparse unit. */
struct part {
	struct chunk chunk; /* its count is 0 if there is no such part. A batch has no buffers */
	struct batch batch;
};

struct slot_cursor {
	struct rounds *rounds;
	const struct codec *codec;
	unsigned int slot;

	struct task *task;   /* NULL while it is idle */
	uint64_t passed;     /* the number of the last task that it has started */
	const void *opening; /* the payload of the result that opened the task */
	size_t unit;
	struct part part, next;
	size_t done; /* how many of the part's values have their result */
	enum round_kind round;
	struct weir_scales scales;
	__u8 *agreed;	  /* the part's classes or exponents, as the ranks have agreed them */
	const __u8 *exps; /* the part's exponents: there, in the opening or in the stream */
	struct span span;
	struct place place;  /* in the task's stream */
	unsigned int stride; /* from one of its units there to the next */
	bool waits;	     /* for a stage of that stream to end, with no round in flight */
};

void slot_cursor_start(struct slot_cursor *cursor, struct task *task, size_t unit,
		       const void *opening);
/* The same for a task's stream, of whose units the cursor takes every so many. */
void slot_cursor_enter_stream(struct slot_cursor *cursor, struct task *task, struct place first,
			      unsigned int stride);
/*
 * Takes a round's result and sends the next round, or else waits or becomes idle. Returns true if
 * the result has ended a stage of a stream, whose waiting cursors must then be resumed.
 */
bool slot_cursor_advance(struct slot_cursor *cursor, const struct result *result);
void slot_cursor_resume(struct slot_cursor *cursor);
