/* SPDX-License-Identifier: MIT */
/*
 * The order of a long call's rounds in level precision. The call's chunks are grouped in sections.
 * A section goes through four stages, each of which needs all results of the one before: the three
 * that agree its levels (see codec/levels.h), and then its values.
 *
 * Each round is a unit of its own, and unit u goes to slot u modulo the window. So that slots need
 * not wait for a stage to end, the units are dealt in steps that mix four sections. Step k has the
 * ranges of section k, the codes of k - 1, the repairs of k - 2 and the values of k - 3. Every
 * packet has a full chunk's size, so that batches stay whole.
 *
 * A unit needs only units before it, so the first that is unfinished can always go.
 *
 * A call of one section has no others to mix with. If it overlaps other calls, it is a short
 * stream: its levels get slots of their own, in which they are agreed while earlier calls' values
 * flow. Its packets are no longer than their contents, since it has too few to spare the padding.
 */
#pragma once

#include "lib/codec/levels.h"
#include "lib/engine/task.h"

/* Enough for the four sections of a step, and for slots that lag two steps behind. */
#define STREAM_SECTIONS 6

enum stage {
	STAGE_RANGES,
	STAGE_CODES,
	STAGE_REPAIRS,
	STAGE_VALUES,
	STAGES
};

struct section {
	size_t number;
	enum stage stage;
	size_t left; /* the units of that stage that have no result yet */
	size_t repairs;
	uint8_t *levels;
	struct level_range *ranges;
	uint32_t *places; /* of the repairs */
};

/* Its memory is kept from call to call, and does not depend on the call's size. */
struct stream {
	struct stream *next;
	struct task *task;  /* NULL while it is free */
	struct chunk whole; /* the task's first segment */
	size_t section_chunks, sections;
	struct section ring[STREAM_SECTIONS]; /* by section number, modulo the ring's size */
};

/* A unit's place in the order: its step, its stage, and its index among that stage's units. */
struct place {
	size_t step;
	enum stage stage;
	size_t index;
};

enum readiness {
	UNIT_READY,
	UNIT_WAITS, /* until a stage ends */
	UNIT_NONE,  /* the place is past the stream's end */
};

/*
 * Gives the task a free stream from the list, or a new one. Fails only for lack of memory. A
 * section gets a multiple of least_chunks, which must be a multiple of 16 and the same for the
 * whole list.
 */
int stream_start(struct stream **list, struct task *task, size_t least_chunks);
void streams_free(struct stream *list);

/* Takes a place whose index may be beyond its stage's units on to the unit that it stands for. */
enum readiness stream_seek(const struct stream *stream, struct place *place);
bool place_precedes(struct place a, struct place b);

/* For a unit of values: which of the task's chunks it carries, and their agreed levels. */
size_t stream_chunk(const struct stream *stream, struct place place, struct chunk *chunk);
const uint8_t *stream_levels(const struct stream *stream, struct place place);

/* For the other units. */
size_t stream_level_bytes(const struct stream *stream, struct place place);
enum weir_lanes stream_lanes(struct place place);
void stream_put(const struct stream *stream, struct place place, void *payload);

/* Takes any unit's result, and says whether that ended a stage. The last frees the stream. */
bool stream_get(struct stream *stream, struct place place, const void *payload);
