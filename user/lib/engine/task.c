// SPDX-License-Identifier: MIT
#include "lib/engine/task.h"

#include "common/error.h"
#include "common/ranks.h"
#include "common/util.h"
#include "lib/base/transport.h"
#include "lib/codec/element.h"
#include "lib/codec/sparse.h"

static enum opening choose_opening(const struct call *call, const struct session *session)
{
	size_t values = call->count * call_segments(call, session->size);
	size_t bytes = values * types[call->type].bytes;

	if (call->partitions)
		return OPENING_ASSIGNMENTS;
	if (!bytes)
		return OPENING_BARE;
	if (!call->precision)
		return bytes <= session->payload ? OPENING_WHOLE : OPENING_BARE;
	if (bytes <= SMALL_CALL_BYTES / session->size)
		return OPENING_GATHERED;
	if (call_has_blocks(call))
		return OPENING_SCALES;
	return element_exponent_bytes(call->type, values) <= session->payload ? OPENING_EXPONENTS :
										OPENING_BARE;
}

static size_t values_in_round(const struct task *task)
{
	const struct session *session = task->session;
	const struct call *call = &task->call;
	size_t values = session->payload / (call->precision ? element_lane_bytes(call->type) :
							      types[call->type].bytes);

	if (task->short_lanes)
		values = MIN(session->payload, weir_slot_bytes(session->payload) / 2) /
			 sizeof(uint16_t);
	if (task->short_lanes && !call_has_blocks(call) &&
	    session->size > most_widened_terms(call->type))
		values = MIN(values, WEIR_MAX_FLOATING / sizeof(uint16_t));
	/* A chunk's scales travel in a header, which has too few for a jumbo payload's blocks. */
	return call_has_blocks(call) ? MIN(values, WEIR_SCALED_BLOCKS * (size_t)CODEC_BLOCK) :
				       values;
}

/* One round of exponents can serve several of values, if that leaves no slot idle. */
static size_t chunks_in_unit(const struct task *task)
{
	const struct session *session = task->session;
	size_t most =
		session->payload / element_exponent_bytes(task->call.type, task->chunk_values);

	return MAX(MIN(task_chunks(task) / session->window, most), 1);
}

/* Stripes share a call by its slots, so they need its values in all of those. */
static bool may_be_short_stream(const struct task *task)
{
	const struct session *session = task->session;
	const bool is_striped = session->widest_stripe && session->widest_stripe < session->window;

	return task->opening == OPENING_BARE && task->call.precision == WEIR_PRECISION_LEVEL &&
	       task->units && task_chunks(task) <= SECTION_CHUNKS && !is_striped &&
	       !session->is_on_one_host;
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

	task->short_lanes = call_has_short_lanes(call, session->size);
	task->chunk_values = values_in_round(task);
	task->unit_values = task->chunk_values;
	if (call->precision && !call_has_blocks(call))
		task->unit_values *= chunks_in_unit(task);
	task->units = howmany(call->count, task->unit_values) * segments;
	if (may_be_short_stream(task))
		task->opening = OPENING_OVERLAP;
	return err;
}

size_t task_chunk_bytes(const struct task *task)
{
	return task->chunk_values *
	       (task->short_lanes ? sizeof(uint16_t) : element_lane_bytes(task->call.type));
}

size_t task_chunks(const struct task *task)
{
	return howmany(task->call.count, task->chunk_values) *
	       call_segments(&task->call, task->session->size);
}

void task_deal_chunks(struct task *task)
{
	task->unit_values = task->chunk_values;
	task->units = task_chunks(task);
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

/*
 * A packet for each rank would be mostly header, and so many rounds. So the ranks' segments are
 * packed: the output, with zeros for the other ranks' segments, is summed in place.
 */
void task_pack_small_allgather(struct task *task)
{
	const struct session *session = task->session;
	size_t own = call_input_bytes(&task->call, session->size), start = session->rank * own;
	size_t all = own * session->size;
	void *out = task->call.out;

	if (task->call.collective != WEIR_COLLECTIVE_ALLGATHER || !task->units ||
	    own > session->payload / 2 || task->call.whole_count)
		return;
	memmove(out + start, task->call.in, own);
	memset(out, 0, start);
	memset(out + start + own, 0, all - start - own);
	task->call = (struct call){ .in = out, .out = out, .count = all, .type = WEIR_U8 };
	task->sources[0] = out;
	task->chunk_values = task->unit_values = session->payload;
	task->units = howmany(all, session->payload);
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
	size_t offset = segment * call_whole_count(call) * types[call->type].bytes;
	struct chunk chunk = { .in = call->in,
			       .out = call->out,
			       .count = call->count,
			       .type = call->type,
			       .op = call->op,
			       .ranks = call->partitions ?: task->session->size,
			       .precision = call->precision,
			       .short_lanes = task->short_lanes };

	chunk.paired = call_reduces(call) && call->op <= WEIR_AVG && !call->precision &&
		       types[call->type].fraction_bits;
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

struct unit_place {
	unsigned int segment;
	size_t index; /* among that segment's units */
};

/*
 * The segments take turns. Each change cuts a batch, so long turns are cheaper. But a rank receives
 * nothing during its own turn of an allgather, which matters the more, the fewer the ranks are.
 */
static struct unit_place place_of(const struct task *task, size_t unit)
{
	unsigned int segments = call_segments(&task->call, task->session->size);
	size_t most, before, at, turn;

	if (segments == 1)
		return (struct unit_place){ 0, unit };
	most = task->call.collective == WEIR_COLLECTIVE_ALLGATHER ? MIN(16 * segments, 256) : 256;
	before = unit / segments / most * most;
	at = unit - before * segments;
	turn = MIN(howmany(task->call.count, task->unit_values) - before, most);
	return (struct unit_place){ at / turn, before + at % turn };
}

struct chunk task_unit(const struct task *task, size_t unit)
{
	struct unit_place place = place_of(task, unit);

	return chunk_part(task_segment(task, place.segment), place.index * task->unit_values,
			  task->unit_values);
}

static __u8 route_for(const struct task *task, unsigned int rank)
{
	return rank == task->session->rank ? ROUTE_HERE : ROUTE_ELSEWHERE + rank % 2;
}

__u8 task_direction(const struct task *task, size_t unit)
{
	switch (task->call.collective) {
	case WEIR_COLLECTIVE_REDUCE:
		return WEIR_ROUTE_TO | route_for(task, task->call.root);
	case WEIR_COLLECTIVE_REDUCE_SCATTER:
		return WEIR_ROUTE_TO | route_for(task, place_of(task, unit).segment);
	case WEIR_COLLECTIVE_ALLGATHER:
		return WEIR_ROUTE_FROM | route_for(task, place_of(task, unit).segment);
	case WEIR_COLLECTIVE_BROADCAST:
		return WEIR_ROUTE_FROM | route_for(task, task->call.root);
	default:
		return WEIR_ROUTE_ALL;
	}
}
