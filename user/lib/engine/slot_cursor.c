// SPDX-License-Identifier: MIT
#include "lib/engine/slot_cursor.h"

#include "lib/engine/round_payload.h"

static size_t next_unit(const struct slot_cursor *track)
{
	return track->unit + track->task->window;
}

static struct load unit_load(const struct slot_cursor *track, size_t unit)
{
	if (unit >= track->task->units)
		return (struct load){ 0 };
	return (struct load){ .chunk = task_unit(track->task, &track->rounds->session, unit) };
}

static struct load batch_load(const struct slot_cursor *track, unsigned int first)
{
	struct load load = { task_segment(track->task, &track->rounds->session, 0),
			     span_batch(&track->span, first,
					track->task->chunk_values / CODEC_BLOCK) };

	load.chunk.in = load.chunk.out = NULL;
	load.chunk.count = (size_t)load.batch.blocks * CODEC_BLOCK;
	return load;
}

/* With blocks, the load's scales must be agreed. */
static enum stage first_stage(const struct slot_cursor *track)
{
	if (call_has_blocks(&track->task->call))
		return track->scales.nonfinite ? STAGE_CLASSES : STAGE_BLOCKS;
	return track->task->call.precision ? STAGE_EXPONENTS : STAGE_PLAIN;
}

static void start_load(struct slot_cursor *track, struct load load, bool has_scales)
{
	track->load = load;
	track->next = track->task->sparse ? batch_load(track, load.batch.end) :
					    unit_load(track, next_unit(track));
	track->done = 0;
	round_payload_send(track, has_scales || !call_has_blocks(&track->task->call) ?
					  first_stage(track) :
					  STAGE_SCALES);
}

static void start_span(struct slot_cursor *track)
{
	struct chunk whole = task_segment(track->task, &track->rounds->session, 0);

	span_init(&track->span, &whole, track->unit, track->task->units);
	round_payload_send(track, STAGE_MAP);
}

void slot_cursor_start(struct slot_cursor *track, struct task *task, size_t unit,
		       const struct weir_scales *scales)
{
	track->task = task;
	track->unit = unit;
	if (scales)
		track->scales = *scales;
	if (task->sparse)
		start_span(track);
	else
		start_load(track, unit_load(track, unit), scales);
}

static void finish_unit(struct slot_cursor *track)
{
	track->task->units_left--;
	track->unit = next_unit(track);
	if (track->unit >= track->task->units)
		track->task = NULL;
	else if (track->task->sparse)
		start_span(track);
	else
		start_load(track, track->next, true);
}

static void continue_span(struct slot_cursor *track, struct load load, bool has_scales)
{
	if (load.chunk.count)
		start_load(track, load, has_scales);
	else
		finish_unit(track);
}

void slot_cursor_advance(struct slot_cursor *track, const struct result *result)
{
	round_payload_take(track, result);
	if (track->stage == STAGE_MAP)
		continue_span(track, batch_load(track, 0), false);
	else if (track->stage == STAGE_SCALES)
		round_payload_send(track, first_stage(track));
	else if (track->stage == STAGE_CLASSES)
		round_payload_send(track, STAGE_BLOCKS);
	else if (track->done < track->load.chunk.count)
		round_payload_send(track, STAGE_ELEMENTS);
	else if (track->task->sparse)
		continue_span(track, track->next, true);
	else
		finish_unit(track);
}
