// SPDX-License-Identifier: MIT
#include "lib/task.h"

#include "common/util.h"
#include "lib/element.h"

static enum opening choose_opening(const struct call *call, const struct session *session)
{
	size_t bytes = call->count * types[call->type].bytes * call_segments(call, session->size);

	if (!bytes)
		return OPENING_BARE;
	if (!call->precision)
		return bytes <= session->payload ? OPENING_WHOLE : OPENING_BARE;
	if (bytes <= SMALL_CALL_BYTES / session->size)
		return OPENING_GATHERED;
	return call_has_blocks(call) ? OPENING_SCALES : OPENING_BARE;
}

static size_t values_in_round(const struct call *call, const struct session *session)
{
	if (call->precision == WEIR_PRECISION_HALF)
		return MIN(session->payload, WEIR_MAX_WIDENED) / sizeof(uint16_t);
	return session->payload /
	       (call->precision ? element_lane_bytes(call->type) : types[call->type].bytes);
}

int task_init(struct task *task, const struct call *call, const struct session *session)
{
	unsigned int segments = call_segments(call, session->size);
	size_t chunks;
	int err;

	*task = (struct task){ .call = *call };
	err = call_prepare(&task->call, (struct place){ session->rank, session->size });
	if (err)
		task->call = (struct call){ .collective = WEIR_COLLECTIVE_INVALID };
	call = &task->call;
	task->opening = choose_opening(call, session);
	if (task->opening == OPENING_WHOLE || task->opening == OPENING_GATHERED)
		return 0;

	task->chunk_values = values_in_round(call, session);
	task->unit_values = task->chunk_values;
	/* One round of exponents can serve several of values, if that leaves no slot idle. */
	chunks = howmany(call->count, task->chunk_values) * segments;
	if (call->precision == WEIR_PRECISION_ELEMENT)
		task->unit_values *= MAX(MIN(chunks / session->window, ELEMENT_RATIO), 1);
	task->units = howmany(call->count, task->unit_values) * segments;
	return err;
}

int task_outcome(const struct task *task)
{
	return task->conflicted ? call_explain_conflict(task->conflict) : 0;
}

struct chunk task_segment(const struct task *task, const struct session *session,
			  unsigned int segment)
{
	const struct call *call = &task->call;
	size_t offset = segment * call->count * types[call->type].bytes;
	struct chunk chunk = { call->in, call->out,	call->count,	call->type,
			       call->op, session->size, call->precision };

	if (call->collective == WEIR_COLLECTIVE_REDUCE_SCATTER) {
		chunk.in += offset;
		chunk.out = segment == session->rank ? chunk.out : NULL;
	} else if (call->collective == WEIR_COLLECTIVE_ALLGATHER) {
		chunk.in = segment == session->rank ? chunk.in : NULL;
		chunk.out += offset;
	}
	return chunk;
}

/* Units take the segments in turn, which keeps every rank's link busy. */
struct chunk task_unit(const struct task *task, const struct session *session, size_t unit)
{
	unsigned int segments = call_segments(&task->call, session->size);

	return chunk_part(task_segment(task, session, unit % segments),
			  unit / segments * task->unit_values, task->unit_values);
}

__u8 task_route(const struct task *task, const struct session *session, size_t unit)
{
	switch (task->call.collective) {
	case WEIR_COLLECTIVE_REDUCE:
		return WEIR_ROUTE_TO | task->call.root;
	case WEIR_COLLECTIVE_REDUCE_SCATTER:
		return WEIR_ROUTE_TO | unit % session->size;
	case WEIR_COLLECTIVE_ALLGATHER:
		return WEIR_ROUTE_FROM | unit % session->size;
	case WEIR_COLLECTIVE_BROADCAST:
		return WEIR_ROUTE_FROM | task->call.root;
	default:
		return WEIR_ROUTE_ALL;
	}
}
