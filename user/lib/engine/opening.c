// SPDX-License-Identifier: MIT
#include "lib/engine/opening.h"

#include <string.h>

#include "common/error.h"
#include "common/ranks.h"
#include "common/util.h"
#include "lib/codec/block.h"
#include "lib/codec/element.h"
#include "lib/codec/plain.h"
#include "lib/codec/sparse.h"

static size_t segment_bytes(const struct task *task)
{
	return task->call.count * types[task->call.type].bytes;
}

static size_t vector_bytes(const struct task *task)
{
	return segment_bytes(task) * call_segments(&task->call, task->session->size);
}

/* How much of a struct weir_scales one chunk uses. */
static size_t scales_bytes(const struct task *task)
{
	return offsetof(struct weir_scales, exps) + task->chunk_values / CODEC_BLOCK;
}

/* Other openings have lanes that would not do, and their calls are short or have a quorum. */
static size_t report_bytes(const struct task *task)
{
	return task->units && (task->opening == OPENING_BARE || task->opening == OPENING_SCALES) ?
		       packet_report_length(task->session) :
		       0;
}

/* How many of the first units have their scales in the opening. */
static size_t units_scaled(const struct task *task)
{
	return MIN(MIN(task->units, task->session->window),
		   (task->session->payload - report_bytes(task)) / scales_bytes(task));
}

static size_t segment_exponent_bytes(const struct task *task)
{
	return element_exponent_bytes(task->call.type, task->call.count);
}

static size_t payload_bytes(const struct task *task)
{
	switch (task->opening) {
	case OPENING_WHOLE:
		return vector_bytes(task);
	case OPENING_GATHERED:
		return vector_bytes(task) * task->session->size;
	case OPENING_SCALES:
		return units_scaled(task) * scales_bytes(task);
	case OPENING_EXPONENTS:
		return segment_exponent_bytes(task) *
		       call_segments(&task->call, task->session->size);
	case OPENING_OVERLAP:
		return sizeof(weir_word);
	case OPENING_ASSIGNMENTS:
		return packet_assignments_length(task->session);
	default:
		return 0;
	}
}

struct weir_report *opening_report(const struct task *task, const void *payload)
{
	return report_bytes(task) ? (void *)payload + roundup(payload_bytes(task), WEIR_LINE) :
				    NULL;
}

static void put_whole(const struct task *task, void *payload)
{
	for (unsigned int i = 0; i < call_segments(&task->call, task->session->size); i++) {
		struct chunk chunk = task_segment(task, i);

		if (chunk.in)
			plain_put(&chunk, payload + i * segment_bytes(task));
	}
}

static void put_scales(const struct codec *codec, const struct task *task, void *payload)
{
	for (size_t unit = 0; unit < units_scaled(task); unit++) {
		struct chunk chunk = task_unit(task, unit);
		struct weir_scales scales = { 0 };

		block_scan(codec, &chunk, &scales);
		memcpy(payload + unit * scales_bytes(task), &scales, scales_bytes(task));
	}
}

static void put_exponents(const struct task *task, void *payload)
{
	for (unsigned int i = 0; i < call_segments(&task->call, task->session->size); i++) {
		struct chunk chunk = task_segment(task, i);

		element_scan(&chunk, payload + i * segment_exponent_bytes(task));
	}
}

/* Where values are only copied, the other ranks send zeros, so any addition will do. */
static enum weir_lanes lanes_for(const struct task *task)
{
	if (task->opening == OPENING_SCALES || report_bytes(task))
		return WEIR_LANES_MAX8;
	if (task->opening == OPENING_EXPONENTS)
		return element_exponent_lanes(task->call.type);
	if (task->opening == OPENING_WHOLE && call_reduces(&task->call))
		return plain_lanes(task->call.type, task->call.op);
	return WEIR_LANES_ADD64;
}

static uint32_t density_of(const struct task *task)
{
	struct chunk whole = task_segment(task, 0);
	uint32_t density = 0;

	for (unsigned int i = 0; i < task->source_count; i++) {
		whole.in = task->sources[i];
		density |= sparse_density(&whole);
	}
	return density;
}

void opening_send(struct rounds *rounds, const struct codec *codec, const struct task *task,
		  bool skips_zeros, bool overlaps)
{
	const struct session *session = &rounds->session;
	size_t length = roundup(payload_bytes(task), WEIR_LINE) + report_bytes(task);
	struct weir_hdr *packet = rounds->prepare(rounds, WEIR_OPENING_SLOT, lanes_for(task));
	void *payload = packet_payload(packet);
	struct weir_report *report = opening_report(task, payload);

	packet->meta.opening.call = call_describe(&task->call, session->rank);
	packet->meta.opening.dense =
		skips_zeros && task_may_be_sparse(task) ? density_of(task) : SPARSE_NEVER;
	if (task->call.collective == WEIR_COLLECTIVE_REDUCE && !opening_agrees_scales(task) &&
	    task->opening != OPENING_OVERLAP && !report)
		packet->route = task_direction(task, 0);
	memset(payload, 0, length);
	packet->meta.opening.has_report = report != NULL;
	if (report)
		report->overlaps = overlaps;
	if (task->opening == OPENING_ASSIGNMENTS) {
		packet->route = WEIR_FLAG_QUORUM;
		packet->meta.opening.arrived = RANK_BIT(session->rank);
		((weir_word *)payload)[session->rank] = task->held;
	}
	if (task->opening == OPENING_WHOLE)
		put_whole(task, payload);
	else if (task->opening == OPENING_SCALES)
		put_scales(codec, task, payload);
	else if (task->opening == OPENING_EXPONENTS)
		put_exponents(task, payload);
	else if (task->opening == OPENING_OVERLAP)
		*(weir_word *)payload = overlaps;
	else if (task->opening == OPENING_GATHERED)
		memcpy(payload + session->rank * vector_bytes(task), task->call.in,
		       vector_bytes(task));
	rounds->submit(rounds, WEIR_OPENING_SLOT, length);
}

bool opening_was_missed(const struct session *session, const struct result *result)
{
	return (result->hdr->flags & (WEIR_FLAG_QUORUM | WEIR_FLAG_CONFLICT)) == WEIR_FLAG_QUORUM &&
	       !(result->hdr->meta.opening.arrived & RANK_BIT(session->rank));
}

static struct coverage read_assignments(const struct session *session, const struct result *result)
{
	const weir_word *masks = result->payload;
	struct coverage coverage = { 0 };

	for_each_rank(rank, result->hdr->meta.opening.arrived & all_ranks(session->size)) {
		coverage.contributors |= masks[rank] ? RANK_BIT(rank) : 0;
		coverage.partitions |= masks[rank];
		coverage.granted |= rank == session->rank ? masks[rank] : 0;
	}
	return coverage;
}

static bool has_made(const struct task *task, const union weir_meta *result)
{
	union weir_meta own;

	if (!task || task->opening != OPENING_ASSIGNMENTS)
		return false;
	own.opening.call = call_describe(&task->call, task->session->rank);
	return weir_calls_agree(&own, result);
}

int opening_check(const struct session *session, const struct task *sent,
		  const struct result *result)
{
	const struct weir_call *call = &result->hdr->meta.opening.call;
	uint64_t assigned;

	if ((result->hdr->flags & (WEIR_FLAG_QUORUM | WEIR_FLAG_CONFLICT)) != WEIR_FLAG_QUORUM)
		return 0;
	if (!opening_was_missed(session, result) && !has_made(sent, &result->hdr->meta))
		return fail(EPROTO,
			    "the middlebox counted this rank in a call that it did not make");
	assigned = read_assignments(session, result).partitions;
	if (!assigned || !call->partitions || (assigned & ~all_ranks(call->partitions)) ||
	    (call->collective != WEIR_COLLECTIVE_CODED && call->partitions != session->size) ||
	    call->precision >= PRECISION_COUNT)
		return fail(EPROTO, "the middlebox let a call go ahead that no rank can have made");
	return 0;
}

static void get_small(const struct task *task, const void *payload)
{
	for (unsigned int i = 0; i < call_segments(&task->call, task->session->size); i++) {
		struct chunk chunk = task_segment(task, i);

		if (chunk.out && task->opening == OPENING_WHOLE) {
			plain_get(&chunk, payload + i * segment_bytes(task));
		} else if (chunk.out) {
			chunk.in = payload + i * segment_bytes(task);
			element_sum_locally(&chunk, vector_bytes(task));
		}
	}
}

void opening_finish(struct task *task, const struct result *result)
{
	task->window = MIN(result->hdr->meta.opening.window ?: task->session->window,
			   task->session->window);
	if (task->opening == OPENING_WHOLE || task->opening == OPENING_GATHERED)
		get_small(task, result->payload);
	if (task->opening == OPENING_ASSIGNMENTS)
		task_assign(task, read_assignments(task->session, result));
	if (sparse_is_worthwhile(result->hdr->meta.opening.dense) && task_may_be_sparse(task))
		task_make_sparse(task);
	task_pack_small_allgather(task);
}

bool opening_scales(const struct task *task, const void *payload, size_t unit,
		    struct weir_scales *scales)
{
	if (task->opening != OPENING_SCALES || task->sparse || unit >= units_scaled(task))
		return false;
	*scales = (struct weir_scales){ 0 };
	memcpy(scales, payload + unit * scales_bytes(task), scales_bytes(task));
	return true;
}

const void *opening_exponents(const struct task *task, const void *payload, size_t unit)
{
	size_t offset = task_unit(task, unit).in - task->call.in;

	return payload +
	       element_exponent_bytes(task->call.type, offset / types[task->call.type].bytes);
}
