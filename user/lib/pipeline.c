// SPDX-License-Identifier: MIT
#include "lib/pipeline.h"

#include "common/error.h"
#include "common/util.h"
#include "lib/opening.h"

int pipeline_init(struct pipeline *pipeline, struct window *window)
{
	const struct session *session = &window->session;

	*pipeline = (struct pipeline){
		.window = window,
		.codec = codec_list()[0],
		.tracks = calloc(session->window, sizeof(struct track)),
		.notes = calloc(session->window, session->payload),
		.openings = calloc(PIPELINE_DEPTH, session->payload),
	};
	if (!pipeline->tracks || !pipeline->notes || !pipeline->openings)
		return fail(ENOMEM, "out of memory");
	for (unsigned int i = 0; i < session->window; i++)
		pipeline->tracks[i] = (struct track){
			.window = window,
			.codec = pipeline->codec,
			.slot = 1 + i,
			.notes = pipeline->notes + (size_t)i * session->payload,
		};
	return 0;
}

void pipeline_free(struct pipeline *pipeline)
{
	free(pipeline->tracks);
	free(pipeline->notes);
	free(pipeline->openings);
	*pipeline = (struct pipeline){ 0 };
}

static bool has_finished(const struct task *task)
{
	return task->opened && !task->units_left;
}

static bool must_wait(const struct pipeline *pipeline, const struct task *task)
{
	if (task->number - pipeline->first->number >= PIPELINE_DEPTH)
		return true;
	for (const struct task *earlier = pipeline->first; earlier != task; earlier = earlier->next)
		if (!has_finished(earlier) &&
		    calls_interfere(&earlier->call, &task->call, pipeline->window->session.size))
			return true;
	return false;
}

static void open_next(struct pipeline *pipeline, uint64_t now)
{
	if (pipeline->opening || !pipeline->unopened || must_wait(pipeline, pipeline->unopened))
		return;
	pipeline->opening = true;
	pipeline->stalled_ns = now;
	opening_send(pipeline->window, pipeline->codec, pipeline->unopened);
}

void pipeline_add(struct pipeline *pipeline, struct task *task, uint64_t now)
{
	task->next = NULL;
	task->number = ++pipeline->added;
	if (pipeline->first) {
		pipeline->last->next = task;
	} else {
		pipeline->first = task;
		window_start_call(pipeline->window, now);
	}
	pipeline->last = task;
	pipeline->unopened = pipeline->unopened ?: task;
	open_next(pipeline, now);
}

static void *opening_of(const struct pipeline *pipeline, const struct task *task)
{
	return pipeline->openings +
	       task->number % PIPELINE_DEPTH * pipeline->window->session.payload;
}

/* Gives an idle track its share of the next open task that has one for it. */
static void employ(const struct pipeline *pipeline, struct track *track)
{
	const struct session *session = &pipeline->window->session;

	for (struct task *task = pipeline->first; task != pipeline->unopened && !track->task;
	     task = task->next) {
		size_t unit =
			(track->slot - 1 + session->window - task->first_track) % session->window;
		struct weir_scales scales;
		bool scaled;

		if (task->number <= track->passed || unit >= task->units)
			continue;
		track->passed = task->number;
		scaled = opening_scales(session, task, opening_of(pipeline, task), unit, &scales);
		track_start(track, task, unit, scaled ? &scales : NULL);
	}
}

static void finish_opening(struct pipeline *pipeline, const struct weir_hdr *result, size_t length,
			   uint64_t now)
{
	const struct session *session = &pipeline->window->session;
	struct task *task = pipeline->unopened;

	pipeline->wait_ns += now - pipeline->stalled_ns;
	pipeline->opening = false;
	pipeline->unopened = task->next;
	task->opened = true;
	if (result->flags & WEIR_FLAG_CONFLICT) {
		task->conflicted = true;
		task->units = 0;
		memcpy(task->conflict, result->meta.calls, sizeof(task->conflict));
		return;
	}
	opening_finish(session, task, packet_payload(result));
	if (task->opening == OPENING_SCALES)
		memcpy(opening_of(pipeline, task), packet_payload(result),
		       length - sizeof(*result));

	/* It starts at the track that will be free first. */
	task->units_left = task->units;
	task->first_track = pipeline->next_track;
	pipeline->next_track = (task->first_track + task->units) % session->window;
	for (size_t unit = 0; unit < MIN(task->units, session->window); unit++)
		employ(pipeline, &pipeline->tracks[(task->first_track + unit) % session->window]);
}

void pipeline_receive(struct pipeline *pipeline, struct weir_hdr *packet, size_t length,
		      uint64_t now)
{
	struct track *track;

	if (!window_receive(pipeline->window, packet, length, now))
		return;
	if (packet->slot == WEIR_OPENING_SLOT) {
		finish_opening(pipeline, packet, length, now);
		open_next(pipeline, now);
		return;
	}
	track = &pipeline->tracks[packet->slot - 1];
	pipeline->stalled_ns = now;
	track_advance(track, packet);
	employ(pipeline, track);
}

struct task *pipeline_take(struct pipeline *pipeline, uint64_t now)
{
	struct task *task = pipeline->first;

	if (!task || !has_finished(task))
		return NULL;
	pipeline->first = task->next;
	open_next(pipeline, now);
	return task;
}
