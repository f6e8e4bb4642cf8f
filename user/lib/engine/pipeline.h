/* SPDX-License-Identifier: MIT */
/*
 * The engine turns calls into rounds. It knows nothing of sockets, clocks or threads, so a test can
 * lose and reorder its packets. The pipeline opens calls in order, the next while the data of
 * earlier ones still flows. Each data slot goes on to the next call once it has done its share.
 *
 *   call         checks a call's arguments, and explains how two ranks' calls differ
 *   task         cuts a call into units
 *   pipeline     opens tasks, deals their units to the slots, and hands them back in order
 *   opening      fills and reads a call's first round
 *   slot_cursor  takes one data slot through the rounds of its units
 *   stream       orders the rounds of a long call in level precision
 *   backlog      keeps the results of calls that went ahead without this rank
 *   failover     sits in front of the pipeline if there is a standby, so that calls can be repeated
 *
 * Call these functions between codec_enter() and codec_leave().
 */
#pragma once

#include "lib/engine/backlog.h"
#include "lib/engine/slot_cursor.h"

/* The most calls that are open at once. */
#define PIPELINE_DEPTH 8

struct pipeline {
	struct rounds *rounds;
	bool skips_zeros;
	const struct codec *codec;
	struct slot_cursor *cursors; /* one for each data slot */
	void *agreed;		     /* the cursors' buffers of that name */
	void *openings;		     /* for each open call, the payload of its opening's result */
	struct stream *streams;
	/* The fewest chunks in a stream's section. Tests lower it, to get many from short calls. */
	size_t section_chunks;

	struct task *first, *last;
	struct task *unopened; /* the first task that is not open yet */
	bool opening;	       /* that task's opening is in flight */
	uint64_t opened;       /* how many calls have opened, with or without this rank */
	bool drains;	       /* the stripes' shares are to change, which needs all slots idle */
	unsigned int next_cursor;
	struct backlog backlog;
	int failure; /* described by last_error() */

	uint64_t stalled_ns; /* the last data result, or the sending of the last opening */
	uint64_t wait_ns;    /* the time spent waiting for other ranks to make their calls */
};

int pipeline_init(struct pipeline *pipeline, struct rounds *rounds, bool skips_zeros,
		  size_t backlog_bytes);
void pipeline_free(struct pipeline *pipeline);

void pipeline_add(struct pipeline *pipeline, struct task *task, uint64_t now);
void pipeline_receive(struct pipeline *pipeline, const struct result *result, uint64_t now);
/* How many calls, counted from the first, have had their last round. */
uint64_t pipeline_settled(const struct pipeline *pipeline);
/* Removes the oldest added task if it has finished, and returns it or NULL. */
struct task *pipeline_take(struct pipeline *pipeline, uint64_t now);
