/* SPDX-License-Identifier: MIT */
/*
 * A call as the engine runs it, cut into units. Each unit goes through one data slot, in one round
 * or a few. The cutting depends only on what all ranks agree on, so each knows what every round
 * holds without being told.
 */
#pragma once

#include "common/packet.h"
#include "lib/codec/chunk.h"
#include "lib/engine/call.h"

/* So many chunks of float32 fill one packet with their ranges, and 16 with their codes. */
#define SECTION_CHUNKS 256

/* What a call's opening carries. */
enum opening {
	OPENING_BARE,
	OPENING_WHOLE,	     /* all of a small call's plain values, for the box to combine */
	OPENING_GATHERED,    /* every rank's few floats side by side, for each to add up */
	OPENING_SCALES,	     /* the scales of the first units, which saves them a round */
	OPENING_EXPONENTS,   /* the same, where each element has its own and all of them fit */
	OPENING_OVERLAP,     /* whether an earlier call still has rounds to make, on any rank */
	OPENING_ASSIGNMENTS, /* room for the box to say who adds which partitions */
};

/* As struct weir_coverage: masks of who contributed, of what, and of this rank's part in that. */
struct coverage {
	uint64_t contributors, partitions, granted;
};

struct task {
	struct call call;
	const struct session *session;
	enum opening opening;
	bool short_lanes;
	size_t chunk_values; /* how many elements one round carries */
	size_t unit_values;
	size_t units;
	bool sparse;	       /* its units are the spans of codec/sparse.h */
	struct stream *stream; /* if not NULL, this deals its units and agrees their levels */

	uint64_t held; /* a mask of the partitions that this rank has */
	struct coverage coverage;
	/* The buffers that this rank adds: its input, or its partitions in their order. */
	const void *sources[WEIR_MAX_RANKS];
	unsigned int source_count;

	/* The pipeline sets the rest. */
	struct task *next;
	uint64_t number;	   /* its position among the communicator's calls, from 1 */
	unsigned int window;	   /* the data slots that it was granted */
	unsigned int first_cursor; /* the one that takes unit 0 */
	unsigned int level_slots;  /* in a short stream, the last so many of the window; else 0 */
	size_t units_left;
	bool opened, conflicted;
	struct weir_call conflict[2];
	bool internal; /* the engine made it, so no caller waits for it */
	bool claims;   /* its result is in the backlog */
	bool voided;   /* it was to catch up, but the backlog has no result for it */
};

/*
 * Fails if an argument is bad. The task then holds an invalid call, which must still take its turn
 * so that the other ranks' calls fail too.
 */
int task_init(struct task *task, const struct call *call, const struct session *session);

static inline unsigned int task_value_slots(const struct task *task)
{
	return task->window - task->level_slots;
}

/* Keeps only the sources of the partitions that the box has assigned to this rank. */
void task_assign(struct task *task, struct coverage coverage);
bool task_may_be_sparse(const struct task *task);
void task_make_sparse(struct task *task);
/* Does nothing to other calls. It writes the output, so the ranks must have agreed on the call. */
void task_pack_small_allgather(struct task *task);
/* The length of a full chunk on the wire, in element or level precision. */
size_t task_chunk_bytes(const struct task *task);
size_t task_chunks(const struct task *task);
/* Makes each chunk a unit of its own. */
void task_deal_chunks(struct task *task);
/* The result of a task that has finished. It is a failure if the ranks disagreed on the call. */
int task_outcome(const struct task *task);

/* A segment is a rank's part of a reduce-scatter or an allgather, or else the whole vector. */
struct chunk task_segment(const struct task *task, unsigned int segment);
struct chunk task_unit(const struct task *task, size_t unit);
/* Who sends and who receives a unit's values. */
__u8 task_direction(const struct task *task, size_t unit);
