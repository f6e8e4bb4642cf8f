/* SPDX-License-Identifier: MIT */
/*
 * One call, and how it is cut into units. A unit goes through one data slot, in one round or a few.
 * All this follows from what the ranks agree on, so they know what every round holds.
 */
#pragma once

#include "common/packet.h"
#include "lib/codec/chunk.h"
#include "lib/engine/call.h"

/* What a call's opening carries. */
enum opening {
	OPENING_BARE,
	OPENING_WHOLE,	  /* all its plain values, to be combined there */
	OPENING_GATHERED, /* every rank's floats, side by side */
	OPENING_SCALES,	  /* of its first blocks */
	OPENING_GRANTS,	  /* room for the box to say whose values count */
};

struct coverage {
	uint64_t contributors, partitions, granted;
};

struct task {
	struct call call;
	enum opening opening;
	size_t chunk_values; /* in a round */
	size_t unit_values;
	size_t units;
	bool sparse; /* its units are spans: see sparse.h */

	uint64_t held; /* partitions */
	struct coverage coverage;
	/* What this rank adds: its input or, in their order, its partitions. */
	const void *sources[WEIR_MAX_RANKS];
	unsigned int source_count;

	/* The pipeline's. */
	struct task *next;
	uint64_t number;
	unsigned int window; /* the data slots that it was granted */
	unsigned int first_track;
	size_t units_left;
	bool opened, conflicted;
	struct weir_call conflict[2];
	bool absentee; /* made for a call that went ahead without this rank */
	bool claims;   /* such a one's result is this one's */
	bool voided;   /* there was none to catch up with */
};

/*
 * Fails if an argument is bad. The task is then one that fails the other ranks' calls, and must
 * still take its turn.
 */
int task_init(struct task *task, const struct call *call, const struct session *session);
/* Keeps the sources that the rank was granted. */
void task_grant(struct task *task, struct coverage coverage);
bool task_may_be_sparse(const struct task *task);
void task_make_sparse(struct task *task, const struct session *session);
/* Once it has finished: fails if the ranks disagreed on the call. */
int task_outcome(const struct task *task);

/* A segment is a rank's part of a reduce-scatter or an allgather, or else the whole vector. */
struct chunk task_segment(const struct task *task, const struct session *session,
			  unsigned int segment);
struct chunk task_unit(const struct task *task, const struct session *session, size_t unit);
/* Who sends and who receives a unit's values. */
__u8 task_route(const struct task *task, const struct session *session, size_t unit);
