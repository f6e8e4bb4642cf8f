// SPDX-License-Identifier: MIT
#include "lib/engine/stream.h"

#include <string.h>

#include "common/error.h"
#include "common/util.h"
#include "lib/codec/element.h"

#define GROUP_CODE_BYTES (LEVEL_GROUP / CODES_PER_BYTE)

/* A unit's part of what its stage carries, which is groups, repairs or chunks. */
struct share {
	size_t first, count;
};

static size_t payload_of(const struct stream *stream)
{
	return task_chunk_bytes(stream->task);
}

static size_t number_at(struct place place)
{
	return place.step - place.stage;
}

static const struct section *section_at(const struct stream *stream, struct place place)
{
	return &stream->ring[number_at(place) % STREAM_SECTIONS];
}

static size_t chunks_in(const struct stream *stream, size_t number)
{
	return MIN(stream->task->units - number * stream->section_chunks, stream->section_chunks);
}

static size_t groups_in(const struct stream *stream, size_t number)
{
	return howmany(chunks_in(stream, number) * stream->task->chunk_values, LEVEL_GROUP);
}

static size_t items_in_stage(const struct stream *stream, struct place place)
{
	if (place.stage == STAGE_REPAIRS)
		return section_at(stream, place)->repairs;
	return place.stage == STAGE_VALUES ? chunks_in(stream, number_at(place)) :
					     groups_in(stream, number_at(place));
}

static size_t items_in_unit(const struct stream *stream, enum stage stage)
{
	switch (stage) {
	case STAGE_RANGES:
		return payload_of(stream) / sizeof(struct level_range);
	case STAGE_CODES:
		return payload_of(stream) / GROUP_CODE_BYTES;
	default:
		return stage == STAGE_REPAIRS ? payload_of(stream) : 1;
	}
}

static inline size_t units_in_stage(const struct stream *stream, struct place place)
{
	/* Nearly all units are of values, and a division would be much of their cost. */
	if (place.stage == STAGE_VALUES)
		return items_in_stage(stream, place);
	return howmany(items_in_stage(stream, place), items_in_unit(stream, place.stage));
}

static struct share share_at(const struct stream *stream, struct place place)
{
	size_t most = items_in_unit(stream, place.stage), first = place.index * most;

	return (struct share){ first, MIN(items_in_stage(stream, place) - first, most) };
}

static void begin_stage(const struct stream *stream, struct section *section, enum stage stage)
{
	section->stage = stage;
	section->left = units_in_stage(stream, (struct place){ section->number + stage, stage, 0 });
}

static void begin_section(struct stream *stream, size_t number)
{
	struct section *section = &stream->ring[number % STREAM_SECTIONS];

	section->number = number;
	if (number < stream->sections)
		begin_stage(stream, section, STAGE_RANGES);
}

/* It has room for any type and any number of repairs. What is never used takes no real memory. */
static struct stream *new_stream(size_t section_chunks, size_t payload)
{
	const size_t values =
		section_chunks *
		MAX(payload / sizeof(float), MIN(payload, WEIR_MAX_WIDENED) / sizeof(uint16_t));
	const size_t range_bytes = values / LEVEL_GROUP * sizeof(struct level_range);
	const size_t bytes = roundup(values * (1 + sizeof(uint32_t)) + range_bytes, WEIR_LINE);
	const size_t head = roundup(sizeof(struct stream), WEIR_LINE);
	struct stream *stream = aligned_alloc(WEIR_LINE, head + STREAM_SECTIONS * bytes);

	if (!stream)
		return NULL;
	*stream = (struct stream){ .section_chunks = section_chunks };
	for (unsigned int i = 0; i < STREAM_SECTIONS; i++) {
		struct section *section = &stream->ring[i];

		section->levels = (uint8_t *)stream + head + i * bytes;
		section->places = (void *)(section->levels + values);
		section->ranges = (void *)(section->places + values);
	}
	return stream;
}

/*
 * A section has at least a chunk for each slot. So it ends, and leaves its place in the ring, only
 * once every slot has gone past its repairs, and has no more need to know how many they were.
 */
int stream_start(struct stream **list, struct task *task, size_t least_chunks)
{
	const struct session *session = task->session;
	/* Stripes drift apart by up to a window, and a slot that waits for another splits its
	 * batch. */
	const size_t rows = session->weighted_stripes ? 2 : 1;
	struct stream *stream;

	while (*list && (*list)->task)
		list = &(*list)->next;
	*list = *list ?:
			new_stream(roundup(rows * session->window, least_chunks), session->payload);
	stream = *list;
	if (!stream)
		return fail(ENOMEM, "out of memory");
	stream->task = task;
	task->stream = stream;
	task_deal_chunks(task);
	stream->whole = task_segment(task, 0);
	stream->sections = howmany(task->units, stream->section_chunks);
	for (size_t number = 0; number < STREAM_SECTIONS; number++)
		begin_section(stream, number);
	return 0;
}

void streams_free(struct stream *list)
{
	for (struct stream *next; list; list = next) {
		next = list->next;
		free(list);
	}
}

static bool has_reached(const struct stream *stream, struct place place)
{
	const struct section *section = section_at(stream, place);

	return section->number > number_at(place) ||
	       (section->number == number_at(place) && section->stage >= place.stage);
}

enum readiness stream_seek(const struct stream *stream, struct place *place)
{
	while (place->step < stream->sections + STAGES - 1) {
		if (place->step >= place->stage && number_at(*place) < stream->sections) {
			size_t units;

			if (place->stage == STAGE_REPAIRS && !has_reached(stream, *place))
				return UNIT_WAITS;
			units = units_in_stage(stream, *place);
			if (place->index < units)
				return has_reached(stream, *place) ? UNIT_READY : UNIT_WAITS;
			place->index -= units;
		}
		place->step += place->stage == STAGES - 1;
		place->stage = (place->stage + 1) % STAGES;
	}
	return UNIT_NONE;
}

bool place_precedes(struct place a, struct place b)
{
	if (a.step != b.step)
		return a.step < b.step;
	return a.stage != b.stage ? a.stage < b.stage : a.index < b.index;
}

/* As task_unit(). The chunk is filled in place, since copying one that was just built is slow. */
static inline void find_chunk(const struct stream *stream, size_t unit, struct chunk *chunk)
{
	const size_t values = stream->task->chunk_values;

	if (stream->task->call.collective == WEIR_COLLECTIVE_REDUCE_SCATTER) {
		*chunk = task_unit(stream->task, unit);
		return;
	}
	*chunk = stream->whole;
	chunk_shrink(chunk, unit * values, values);
}

size_t stream_chunk(const struct stream *stream, struct place place, struct chunk *chunk)
{
	const size_t unit = number_at(place) * stream->section_chunks + place.index;

	find_chunk(stream, unit, chunk);
	return unit;
}

const uint8_t *stream_levels(const struct stream *stream, struct place place)
{
	return section_at(stream, place)->levels + place.index * stream->task->chunk_values;
}

size_t stream_level_bytes(const struct stream *stream, struct place place)
{
	const size_t item_bytes = payload_of(stream) / items_in_unit(stream, place.stage);

	if (!stream->task->level_slots)
		return payload_of(stream);
	return roundup(share_at(stream, place).count * item_bytes, WEIR_LINE);
}

enum weir_lanes stream_lanes(struct place place)
{
	return place.stage == STAGE_CODES ? WEIR_LANES_MAX2 : WEIR_LANES_MAX8;
}

/* Finds this rank's levels of one chunk, and returns how many it has stored. */
static size_t scan_chunk(const struct stream *stream, size_t unit, uint8_t *levels)
{
	const struct task *task = stream->task;
	uint8_t more[CHUNK_FLOATS];
	struct chunk chunk;
	size_t offset;

	find_chunk(stream, unit, &chunk);
	offset = chunk.in - task->call.in;
	for (unsigned int i = 0; i < task->source_count; i++) {
		chunk.in = task->sources[i] + offset;
		element_scan(&chunk, i ? more : levels);
		if (i)
			levels_raise(levels, more, chunk.count);
	}
	return task->source_count ? chunk.count : 0;
}

/* A unit of ranges is for whole chunks. Short ones, and those past the call's end, are padded. */
static void scan_groups(const struct stream *stream, struct place place, struct share groups)
{
	const struct task *task = stream->task;
	const size_t step = task->chunk_values, end = (groups.first + groups.count) * LEVEL_GROUP;
	size_t at = groups.first * LEVEL_GROUP;
	uint8_t *levels = section_at(stream, place)->levels;

	for (size_t unit = number_at(place) * stream->section_chunks + at / step; at < end;
	     at += step, unit++) {
		size_t count = unit < task->units ? scan_chunk(stream, unit, levels + at) : 0;

		if (count < step)
			memset(levels + at + count, 0, step - count);
	}
}

void stream_put(const struct stream *stream, struct place place, void *payload)
{
	const struct section *section = section_at(stream, place);
	const struct share share = share_at(stream, place);

	memset(payload, 0, payload_of(stream));
	if (place.stage == STAGE_RANGES) {
		scan_groups(stream, place, share);
		levels_put_ranges(section->levels + share.first * LEVEL_GROUP, share.count,
				  payload);
	} else if (place.stage == STAGE_CODES) {
		levels_put_codes(section->levels + share.first * LEVEL_GROUP,
				 section->ranges + share.first, share.count, payload);
	} else {
		levels_put_repairs(section->levels, section->places + share.first, share.count,
				   payload);
	}
}

static void end_stage(struct stream *stream, struct section *section)
{
	if (section->stage == STAGE_VALUES) {
		begin_section(stream, section->number + STREAM_SECTIONS);
		return;
	}
	if (section->stage == STAGE_CODES)
		section->repairs =
			levels_find_repairs(section->levels, section->ranges,
					    groups_in(stream, section->number), section->places);
	begin_stage(stream, section, section->stage + 1);
	if (!section->left)
		begin_stage(stream, section, STAGE_VALUES);
}

static void get_levels(const struct stream *stream, struct place place, const void *payload)
{
	const struct section *section = section_at(stream, place);
	const struct share share = share_at(stream, place);

	if (place.stage == STAGE_RANGES)
		memcpy(section->ranges + share.first, payload,
		       share.count * sizeof(struct level_range));
	else if (place.stage == STAGE_CODES)
		levels_get_codes(section->levels + share.first * LEVEL_GROUP,
				 section->ranges + share.first, share.count, payload);
	else
		levels_get_repairs(section->levels, section->places + share.first, share.count,
				   payload);
}

bool stream_get(struct stream *stream, struct place place, const void *payload)
{
	struct section *section = &stream->ring[number_at(place) % STREAM_SECTIONS];
	struct task *task = stream->task;

	if (place.stage != STAGE_VALUES) {
		get_levels(stream, place, payload);
	} else if (!--task->units_left) {
		task->stream = NULL;
		stream->task = NULL;
		return false;
	}
	if (--section->left)
		return false;
	end_stage(stream, section);
	return true;
}
