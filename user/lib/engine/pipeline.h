/* SPDX-License-Identifier: MIT */
/*
 * A communicator's calls on their way through the slots. The next call opens while the data of
 * earlier ones still flows, and each data slot goes on to it when it has done its share of those.
 * Like the window, this knows nothing of sockets, clocks or threads.
 *
 * Call these between codec_enter() and codec_leave().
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
	struct slot_cursor *tracks; /* one for each data slot */
	void *notes;
	void *openings; /* the payload of each open call's opening */

	struct task *first, *last;
	struct task *unopened; /* the first that is not open */
	bool opening;	       /* its opening is in flight */
	uint64_t opened;       /* calls, with or without this rank */
	unsigned int next_track;
	struct backlog backlog;
	int failure; /* described by last_error() */

	uint64_t stalled_ns; /* since when only an opening can have been in flight */
	uint64_t wait_ns;
};

int pipeline_init(struct pipeline *pipeline, struct rounds *rounds, bool skips_zeros,
		  size_t backlog_bytes);
void pipeline_free(struct pipeline *pipeline);

void pipeline_add(struct pipeline *pipeline, struct task *task, uint64_t now);
void pipeline_receive(struct pipeline *pipeline, const struct result *result, uint64_t now);
/* How many of the first calls have all had their last round. */
uint64_t pipeline_settled(const struct pipeline *pipeline);
/* Removes the oldest added task if it has finished, and returns it or NULL. */
struct task *pipeline_take(struct pipeline *pipeline, uint64_t now);
