// SPDX-License-Identifier: MIT
#include "lib/engine/pipeline.h"

#include "common/error.h"
#include "common/util.h"
#include "lib/engine/opening.h"

/*
 * Short streams have a quarter of the window for their levels, in sets that the calls take in turn.
 * Agreeing takes three round trips, so with four sets one call's levels are ready for each.
 */
#define LEVEL_SETS	 4
#define LEVEL_SLOT_SHARE 4
/* Below this part of a section, a stream would save hardly a packet. */
#define SHORTEST_SHARE 16

int pipeline_init(struct pipeline *pipeline, struct rounds *rounds, bool skips_zeros,
		  size_t backlog_bytes)
{
	const struct session *session = &rounds->session;

	*pipeline = (struct pipeline){
		.rounds = rounds,
		.skips_zeros = skips_zeros,
		.backlog.limit = backlog_bytes,
		.codec = codec_list()[0],
		.section_chunks = SECTION_CHUNKS,
		.cursors = calloc(session->window, sizeof(struct slot_cursor)),
		.agreed = calloc(session->window, session->payload),
		.openings = calloc(PIPELINE_DEPTH, session->payload),
	};
	if (!pipeline->cursors || !pipeline->agreed || !pipeline->openings)
		return fail(ENOMEM, "out of memory");
	for (unsigned int i = 0; i < session->window; i++)
		pipeline->cursors[i] = (struct slot_cursor){
			.rounds = rounds,
			.codec = pipeline->codec,
			.slot = 1 + i,
			.agreed = pipeline->agreed + (size_t)i * session->payload,
		};
	if (session->quorum)
		rounds->await_opening(rounds);
	return 0;
}

void pipeline_free(struct pipeline *pipeline)
{
	backlog_free(&pipeline->backlog);
	streams_free(pipeline->streams);
	free(pipeline->cursors);
	free(pipeline->agreed);
	free(pipeline->openings);
	*pipeline = (struct pipeline){ 0 };
}

static bool has_finished(const struct task *task)
{
	return task->opened && !task->units_left;
}

static bool has_rounds_left(const struct pipeline *pipeline)
{
	return pipeline_settled(pipeline) < pipeline->opened;
}

/* A task may not open while too many are open, or while an earlier one still uses its memory. */
static bool must_wait(const struct pipeline *pipeline, const struct task *task)
{
	if (pipeline->drains && task->units && has_rounds_left(pipeline))
		return true;
	if (task != pipeline->first &&
	    pipeline->opened + 1 - pipeline->first->number >= PIPELINE_DEPTH)
		return true;
	for (const struct task *earlier = pipeline->first; earlier != task; earlier = earlier->next)
		if ((!has_finished(earlier) || earlier->claims) &&
		    calls_interfere(&earlier->call, &task->call, pipeline->rounds->session.size))
			return true;
	return false;
}

/* A call that went ahead without this rank needs no round of its own. */
static void claim_results(struct pipeline *pipeline)
{
	struct task *task;

	while ((task = pipeline->unopened) &&
	       (pipeline->backlog.unclaimed || task->call.catches_up)) {
		backlog_claim(&pipeline->backlog, task);
		task->number = pipeline->opened;
		task->opened = true;
		task->units = 0;
		pipeline->unopened = task->next;
	}
}

/* With a quorum, a rank that has no call to open must still hear of calls that go ahead. */
static void open_next(struct pipeline *pipeline, uint64_t now)
{
	if (pipeline->opening)
		return;
	claim_results(pipeline);
	if (pipeline->unopened && !must_wait(pipeline, pipeline->unopened)) {
		pipeline->opening = true;
		pipeline->stalled_ns = now;
		opening_send(pipeline->rounds, pipeline->codec, pipeline->unopened,
			     pipeline->skips_zeros, has_rounds_left(pipeline));
	} else if (pipeline->rounds->session.quorum && backlog_has_room(&pipeline->backlog)) {
		pipeline->rounds->await_opening(pipeline->rounds);
	}
}

/* With at_front the task goes before all that are not open yet, and otherwise at the end. */
static void insert(struct pipeline *pipeline, struct task *task, bool at_front)
{
	struct task **place = pipeline->first && !(at_front && pipeline->unopened) ?
				      &pipeline->last->next :
				      &pipeline->first;

	while (*place && *place != pipeline->unopened)
		place = &(*place)->next;
	task->next = *place;
	*place = task;
	if (!task->next)
		pipeline->last = task;
	if (at_front || !pipeline->unopened)
		pipeline->unopened = task;
}

void pipeline_add(struct pipeline *pipeline, struct task *task, uint64_t now)
{
	insert(pipeline, task, false);
	open_next(pipeline, now);
}

static void *opening_of(const struct pipeline *pipeline, const struct task *task)
{
	return pipeline->openings +
	       task->number % PIPELINE_DEPTH * pipeline->rounds->session.payload;
}

static void offer_levels(struct slot_cursor *cursor, struct task *task)
{
	const unsigned int set_slots = task->level_slots / LEVEL_SETS;
	const unsigned int index = cursor->slot - 1 - task_value_slots(task);

	if (index / set_slots != task->number % LEVEL_SETS)
		return;
	cursor->passed = task->number;
	slot_cursor_enter_stream(cursor, task, (struct place){ .index = index % set_slots },
				 set_slots);
}

static void offer_units(const struct pipeline *pipeline, struct slot_cursor *cursor,
			struct task *task)
{
	const unsigned int slots = task_value_slots(task);
	const size_t unit = (cursor->slot - 1 + slots - task->first_cursor) % slots;
	const enum stage first = task->level_slots ? STAGE_VALUES : STAGE_RANGES;

	if (unit >= task->units)
		return;
	cursor->passed = task->number;
	if (task->stream)
		slot_cursor_enter_stream(cursor, task, (struct place){ first, first, unit }, slots);
	else
		slot_cursor_start(cursor, task, unit, opening_of(pipeline, task));
}

/* Starts an idle cursor on the next open task that has a unit for its slot. */
static void give_work(const struct pipeline *pipeline, struct slot_cursor *cursor)
{
	for (struct task *task = pipeline->first; task != pipeline->unopened && !cursor->task;
	     task = task->next) {
		if (task->number <= cursor->passed || cursor->slot > task->window ||
		    !task->units_left)
			continue;
		if (cursor->slot > task_value_slots(task))
			offer_levels(cursor, task);
		else
			offer_units(pipeline, cursor, task);
	}
}

/* In the order of their units, so that consecutive slots' packets follow each other. */
static void resume_waiting(const struct pipeline *pipeline, const struct task *task)
{
	struct slot_cursor *const cursors = pipeline->cursors, *first = NULL;

	for (struct slot_cursor *cursor = cursors; cursor < cursors + task->window; cursor++)
		if (cursor->task == task && cursor->waits &&
		    (!first || place_precedes(cursor->place, first->place)))
			first = cursor;
	for (size_t i = 0; first && i < task->window; i++) {
		struct slot_cursor *cursor = &cursors[(first - cursors + i) % task->window];

		if (cursor->task != task || !cursor->waits)
			continue;
		slot_cursor_resume(cursor);
		give_work(pipeline, cursor);
	}
}

/*
 * A stream sends fewer bytes, but takes two more round trips to start. That does not pay for a call
 * that is short, or that fits the window and so waits for the network more than it loads it.
 */
static bool gains_from_stream(const struct pipeline *pipeline, const struct task *task)
{
	return task->call.precision == WEIR_PRECISION_LEVEL && task->units && !task->sparse &&
	       !task->session->is_on_one_host &&
	       task_chunks(task) >= MAX(task->window + 1, pipeline->section_chunks / 2);
}

/* Behind other calls those round trips cost nothing, unless there are too few bytes to save. */
static unsigned int slots_for_levels(const struct pipeline *pipeline, const struct task *task,
				     const struct result *result)
{
	const size_t chunks = opening_finds_overlap(task, result->payload) ? task_chunks(task) : 0;

	if (task->sparse || chunks < pipeline->section_chunks / SHORTEST_SHARE ||
	    chunks > pipeline->section_chunks)
		return 0;
	return task->window / LEVEL_SLOT_SHARE / LEVEL_SETS * LEVEL_SETS;
}

/* Unit 0 goes to the slot after the previous call's last, which will be free first. */
static void deal_units(struct pipeline *pipeline, struct task *task)
{
	const unsigned int slots = task_value_slots(task);

	task->units_left = task->units;
	task->first_cursor = pipeline->next_cursor % slots;
	pipeline->next_cursor = (task->first_cursor + task->units) % slots;
	for (unsigned int i = slots; i < task->window; i++)
		give_work(pipeline, &pipeline->cursors[i]);
	for (size_t unit = 0; unit < MIN(task->units, slots); unit++)
		give_work(pipeline, &pipeline->cursors[(task->first_cursor + unit) % slots]);
}

static void finish_opening(struct pipeline *pipeline, const struct result *result)
{
	struct task *task = pipeline->unopened;
	const struct weir_report *report = opening_report(task, result->payload);

	pipeline->unopened = task->next;
	task->number = ++pipeline->opened;
	task->opened = true;
	if (result->hdr->flags & WEIR_FLAG_CONFLICT) {
		task->conflicted = true;
		task->units = 0;
		memcpy(task->conflict, result->hdr->meta.calls, sizeof(task->conflict));
		return;
	}
	if (report)
		pipeline->drains = report->overlaps;
	opening_finish(task, result);
	task->level_slots = slots_for_levels(pipeline, task, result);
	if (opening_agrees_scales(task))
		memcpy(opening_of(pipeline, task), result->payload, result->length);
	else if (task->level_slots || gains_from_stream(pipeline, task))
		pipeline->failure =
			stream_start(&pipeline->streams, task, pipeline->section_chunks);
	deal_units(pipeline, task);
}

static void take_opening(struct pipeline *pipeline, const struct result *result, uint64_t now)
{
	const struct session *session = &pipeline->rounds->session;

	if (pipeline->opening)
		pipeline->wait_ns += now - pipeline->stalled_ns;
	if (!pipeline->failure)
		pipeline->failure = opening_check(
			session, pipeline->opening ? pipeline->unopened : NULL, result);
	pipeline->opening = false;
	if (pipeline->failure)
		return;
	if (opening_was_missed(session, result)) {
		struct task *missed =
			backlog_add(&pipeline->backlog, session, &result->hdr->meta.opening.call);

		if (!missed) {
			pipeline->failure = -ENOMEM;
			return;
		}
		insert(pipeline, missed, true);
	}
	finish_opening(pipeline, result);
	open_next(pipeline, now);
}

void pipeline_receive(struct pipeline *pipeline, const struct result *result, uint64_t now)
{
	struct slot_cursor *cursor;
	const struct task *task;

	if (result->slot == WEIR_OPENING_SLOT) {
		take_opening(pipeline, result, now);
		return;
	}
	cursor = &pipeline->cursors[result->slot - 1];
	pipeline->stalled_ns = now;
	task = cursor->task;
	if (slot_cursor_advance(cursor, result))
		resume_waiting(pipeline, task);
	give_work(pipeline, cursor);
}

uint64_t pipeline_settled(const struct pipeline *pipeline)
{
	for (const struct task *task = pipeline->first; task != pipeline->unopened;
	     task = task->next)
		if (task->units_left)
			return task->number - 1;
	return pipeline->opened;
}

struct task *pipeline_take(struct pipeline *pipeline, uint64_t now)
{
	struct task *task;

	while ((task = pipeline->first) && has_finished(task)) {
		pipeline->first = task->next;
		if (task->claims)
			backlog_deliver(&pipeline->backlog, task);
		open_next(pipeline, now);
		if (!task->internal)
			return task;
	}
	return NULL;
}
