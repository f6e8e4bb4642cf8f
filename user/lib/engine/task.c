// SPDX-License-Identifier: MIT
#include "lib/engine/task.h"

#include "common/error.h"
#include "common/ranks.h"
#include "common/util.h"
#include "lib/codec/element.h"
#include "lib/codec/sparse.h"

static enum opening choose_opening(const struct call *call, const struct session *session)
{
	size_t bytes = call->count * types[call->type].bytes * call_segments(call, session->size);

	if (call->partitions)
		return OPENING_ASSIGNMENTS;
	if (!bytes)
		return OPENING_BARE;
	if (!call->precision)
		return bytes <= session->payload ? OPENING_WHOLE : OPENING_BARE;
	if (bytes <= SMALL_CALL_BYTES / session->size)
		return OPENING_GATHERED;
	return call_has_blocks(call) ? OPENING_SCALES : OPENING_BARE;
}

/* Half precision needs 32-bit lanes if a packet may hold a sum already: of a host, box or rank. */
static bool is_wide(const struct call *call, const struct session *session)
{
	return session->shape != WEIR_SHAPE_FLAT || call->parts;
}

static size_t values_in_round(const struct call *call, const struct session *session)
{
	if (call->precision == WEIR_PRECISION_HALF && !is_wide(call, session))
		return MIN(session->payload, WEIR_MAX_WIDENED) / sizeof(uint16_t);
	return session->payload /
	       (call->precision ? element_lane_bytes(call->type) : types[call->type].bytes);
}

static void find_sources(struct task *task, const struct session *session)
{
	struct call *call = &task->call;

	if (!call->parts) {
		task->held = RANK_BIT(session->rank % WEIR_MAX_RANKS);
		task->coverage = (struct coverage){ all_ranks(session->size),
						    all_ranks(session->size), task->held };
		task->sources[0] = call->in;
		task->source_count = call->in != NULL;
		return;
	}
	for (unsigned int i = 0; i < call->partitions; i++) {
		if (!call->parts[i])
			continue;
		task->held |= RANK_BIT(i);
		task->sources[task->source_count++] = call->parts[i];
	}
	/* The caller may free its list now. From here on, parts only marks the call as coded. */
	call->parts = task->sources;
}

int task_init(struct task *task, const struct call *call, const struct session *session)
{
	unsigned int segments = call_segments(call, session->size);
	size_t chunks;
	int err;

	*task = (struct task){ .call = *call, .session = session };
	err = call_prepare(&task->call, session);
	if (err)
		task->call = (struct call){ .collective = WEIR_COLLECTIVE_INVALID };
	call = &task->call;
	find_sources(task, session);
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

void task_assign(struct task *task, struct coverage coverage)
{
	unsigned int next = 0;

	task->coverage = coverage;
	task->source_count = 0;
	for_each_rank(partition, task->held) {
		if (coverage.granted & RANK_BIT(partition))
			task->sources[task->source_count++] = task->sources[next];
		next++;
	}
}

bool task_may_be_sparse(const struct task *task)
{
	return task->call.collective == WEIR_COLLECTIVE_ALLREDUCE &&
	       task->call.count >= SPARSE_LEAST;
}

void task_make_sparse(struct task *task)
{
	task->sparse = true;
	task->chunk_values -= task->chunk_values % CODEC_BLOCK;
	task->units = sparse_spans(task->call.count, task->session->window);
}

int task_outcome(const struct task *task)
{
	if (task->voided && !task->conflicted)
		return fail(EAGAIN, "this rank is not behind");
	return task->conflicted ? call_explain_conflict(task->conflict) : 0;
}

struct chunk task_segment(const struct task *task, unsigned int segment)
{
	const struct call *call = &task->call;
	size_t offset = segment * call->count * types[call->type].bytes;
	struct chunk chunk = { .in = call->in,
			       .out = call->out,
			       .count = call->count,
			       .type = call->type,
			       .op = call->op,
			       .ranks = call->partitions ?: task->session->size,
			       .precision = call->precision,
			       .wide = is_wide(call, task->session) };

	if (call->partitions)
		chunk.absent = call->partitions - __builtin_popcountll(task->coverage.partitions);
	if (call->collective == WEIR_COLLECTIVE_REDUCE_SCATTER) {
		chunk.in += offset;
		chunk.out = segment == task->session->rank ? chunk.out : NULL;
	} else if (call->collective == WEIR_COLLECTIVE_ALLGATHER) {
		chunk.in = segment == task->session->rank ? chunk.in : NULL;
		chunk.out += offset;
	}
	return chunk;
}

/* Consecutive units come from different segments, which keeps every rank's link busy. */
struct chunk task_unit(const struct task *task, size_t unit)
{
	unsigned int segments = call_segments(&task->call, task->session->size);

	return chunk_part(task_segment(task, unit % segments), unit / segments * task->unit_values,
			  task->unit_values);
}

__u8 task_direction(const struct task *task, size_t unit)
{
	/* A direction names a seat, so only a flat job can use one. Elsewhere ranks add zeros. */
	if (task->session->shape != WEIR_SHAPE_FLAT)
		return WEIR_ROUTE_ALL;
	switch (task->call.collective) {
	case WEIR_COLLECTIVE_REDUCE:
		return WEIR_ROUTE_TO | task->call.root;
	case WEIR_COLLECTIVE_REDUCE_SCATTER:
		return WEIR_ROUTE_TO | unit % task->session->size;
	case WEIR_COLLECTIVE_ALLGATHER:
		return WEIR_ROUTE_FROM | unit % task->session->size;
	case WEIR_COLLECTIVE_BROADCAST:
		return WEIR_ROUTE_FROM | task->call.root;
	default:
		return WEIR_ROUTE_ALL;
	}
}
