// SPDX-License-Identifier: MIT
#include "lib/opening.h"

#include <string.h>

#include "common/util.h"
#include "lib/block.h"
#include "lib/element.h"
#include "lib/plain.h"

static size_t segment_bytes(const struct task *task)
{
	return task->call.count * types[task->call.type].bytes;
}

static size_t vector_bytes(const struct task *task, const struct session *session)
{
	return segment_bytes(task) * call_segments(&task->call, session->size);
}

/* How much of a struct weir_scales a chunk uses. */
static size_t scales_bytes(const struct task *task)
{
	return offsetof(struct weir_scales, exps) + task->chunk_values / CODEC_BLOCK;
}

static size_t units_scaled(const struct task *task, const struct session *session)
{
	return MIN(MIN(task->units, session->window), session->payload / scales_bytes(task));
}

static size_t payload_bytes(const struct task *task, const struct session *session)
{
	switch (task->opening) {
	case OPENING_WHOLE:
		return vector_bytes(task, session);
	case OPENING_GATHERED:
		return vector_bytes(task, session) * session->size;
	case OPENING_SCALES:
		return units_scaled(task, session) * scales_bytes(task);
	default:
		return 0;
	}
}

static void put_whole(const struct task *task, const struct session *session, void *payload)
{
	for (unsigned int i = 0; i < call_segments(&task->call, session->size); i++) {
		struct chunk chunk = task_segment(task, session, i);

		if (chunk.in)
			plain_put(&chunk, payload + i * segment_bytes(task));
	}
}

static void put_scales(const struct codec *codec, const struct task *task,
		       const struct session *session, void *payload)
{
	for (size_t unit = 0; unit < units_scaled(task, session); unit++) {
		struct chunk chunk = task_unit(task, session, unit);
		struct weir_scales scales = { 0 };

		block_scan(codec, &chunk, &scales);
		memcpy(payload + unit * scales_bytes(task), &scales, scales_bytes(task));
	}
}

/* Values that are only copied are added to the other ranks' zeros. */
static enum weir_lanes lanes_for(const struct task *task)
{
	if (task->opening == OPENING_SCALES)
		return WEIR_LANES_MAX8;
	if (task->opening == OPENING_WHOLE && call_reduces(&task->call))
		return plain_lanes(task->call.type, task->call.op);
	return WEIR_LANES_ADD64;
}

void opening_send(struct window *window, const struct codec *codec, const struct task *task)
{
	const struct session *session = &window->session;
	size_t length = roundup(payload_bytes(task, session), WEIR_LINE);
	struct weir_hdr *packet = window_prepare(window, WEIR_OPENING_SLOT, lanes_for(task));
	void *payload = packet_payload(packet);

	packet->meta.calls[0] = call_describe(&task->call);
	if (task->call.collective == WEIR_COLLECTIVE_REDUCE && task->opening != OPENING_SCALES)
		packet->route = task_route(task, session, 0);
	memset(payload, 0, length);
	if (task->opening == OPENING_WHOLE)
		put_whole(task, session, payload);
	else if (task->opening == OPENING_SCALES)
		put_scales(codec, task, session, payload);
	else if (task->opening == OPENING_GATHERED)
		memcpy(payload + session->rank * vector_bytes(task, session), task->call.in,
		       vector_bytes(task, session));
	window_submit(window, WEIR_OPENING_SLOT, length);
}

void opening_finish(const struct session *session, const struct task *task, const void *payload)
{
	if (task->opening != OPENING_WHOLE && task->opening != OPENING_GATHERED)
		return;
	for (unsigned int i = 0; i < call_segments(&task->call, session->size); i++) {
		struct chunk chunk = task_segment(task, session, i);

		chunk.in = payload + i * segment_bytes(task);
		if (chunk.out && task->opening == OPENING_WHOLE)
			plain_get(&chunk, chunk.in);
		else if (chunk.out)
			element_sum_locally(&chunk, vector_bytes(task, session));
	}
}

bool opening_scales(const struct session *session, const struct task *task, const void *payload,
		    size_t unit, struct weir_scales *scales)
{
	if (task->opening != OPENING_SCALES || unit >= units_scaled(task, session))
		return false;
	*scales = (struct weir_scales){ 0 };
	memcpy(scales, payload + unit * scales_bytes(task), scales_bytes(task));
	return true;
}
