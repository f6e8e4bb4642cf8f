// SPDX-License-Identifier: MIT
#include "lib/engine/slot_cursor.h"

#include <string.h>

#include "common/util.h"
#include "lib/codec/block.h"
#include "lib/codec/combine.h"
#include "lib/codec/element.h"
#include "lib/codec/plain.h"
#include "lib/engine/opening.h"

/* Scratch space for a packet, or for a chunk's values, which never take more than a payload. */
union room {
	struct weir_hdr hdr;
	__u8 bytes[PACKET_MAX];
};

struct format {
	enum weir_lanes lanes;
	size_t bytes;
};

/* The part's values in one of the rank's sources. A sparse batch is first packed into room. */
static struct chunk read_part(const struct slot_cursor *cursor, const struct part *part,
			      const void *source, union room *room)
{
	struct chunk chunk = part->chunk;

	if (cursor->task->sparse)
		span_pack(&cursor->span, part->batch, source, room);
	chunk.in = cursor->task->sparse ? room : source + (chunk.in - cursor->task->call.in);
	return chunk;
}

/* As much of a part, from its element first on, as fits in one round. */
static struct chunk slice_of(const struct slot_cursor *cursor, struct chunk part, size_t first)
{
	return chunk_part(part, first, cursor->task->chunk_values);
}

static size_t exponent_bytes(const struct slot_cursor *cursor, size_t values)
{
	return element_exponent_bytes(cursor->task->call.type, values);
}

static struct format format_of(const struct slot_cursor *cursor)
{
	const struct chunk *part = &cursor->part.chunk;
	struct chunk slice;

	switch (cursor->round) {
	case ROUND_MAP:
		return (struct format){ WEIR_LANES_OR, span_map_bytes(&cursor->span) };
	case ROUND_PLAIN:
		return (struct format){ plain_lanes(part->type, part->op),
					part->count * types[part->type].bytes };
	case ROUND_SCALES:
		return (struct format){ WEIR_LANES_MAX8, 0 };
	case ROUND_CLASSES:
		return (struct format){ WEIR_LANES_OR, part->count };
	case ROUND_BLOCKS:
		return (struct format){ block_lanes(part), block_wire_bytes(part) };
	case ROUND_EXPONENTS:
		return (struct format){ element_exponent_lanes(part->type),
					exponent_bytes(cursor, part->count) };
	default:
		slice = slice_of(cursor, *part, cursor->done);
		return (struct format){ element_lanes(part), element_wire_bytes(&slice) };
	}
}

/* Converts one source's values into the packet of the cursor's round. */
static void fill(const struct slot_cursor *cursor, const void *source, struct weir_hdr *packet)
{
	void *payload = packet_payload(packet);
	struct chunk chunk, slice;
	union room room;

	if (cursor->round != ROUND_MAP)
		chunk = read_part(cursor, &cursor->part, source, &room);
	switch (cursor->round) {
	case ROUND_MAP:
		span_put_map(&cursor->span, source, payload);
		break;
	case ROUND_PLAIN:
		plain_put(&chunk, payload);
		break;
	case ROUND_SCALES:
		block_scan(cursor->codec, &chunk, &packet->meta.scales);
		break;
	case ROUND_CLASSES:
		block_put_classes(&chunk, payload);
		break;
	case ROUND_BLOCKS:
		block_put(cursor->codec, &chunk, &cursor->scales, payload);
		if (!cursor->next.chunk.count)
			break;
		chunk = read_part(cursor, &cursor->next, source, &room);
		block_scan(cursor->codec, &chunk, &packet->meta.scales);
		break;
	case ROUND_EXPONENTS:
		element_scan(&chunk, payload);
		break;
	default:
		slice = slice_of(cursor, chunk, cursor->done);
		element_put(&slice, cursor->exps + exponent_bytes(cursor, cursor->done), payload);
	}
}

/*
 * Adds the rank's further partitions. Each is converted by itself and then added as the box would,
 * so that which rank it was assigned to changes no bit.
 */
static void add_partitions(const struct slot_cursor *cursor, struct weir_hdr *packet, size_t bytes)
{
	union room more;

	for (unsigned int i = 1; i < cursor->task->source_count; i++) {
		more.hdr = (struct weir_hdr){ 0 };
		fill(cursor, cursor->task->sources[i], &more.hdr);
		combine_data(packet, &more.hdr, bytes);
	}
}

static void send_round(struct slot_cursor *cursor, enum round_kind round)
{
	const struct task *task = cursor->task;
	unsigned int sources = task->sparse || cursor->part.chunk.in ? task->source_count : 0;
	struct weir_hdr *packet;
	struct format format;
	size_t filled, length;

	cursor->round = round;
	format = format_of(cursor);
	length = task->stream && !task->level_slots ? task_chunk_bytes(task) :
						      roundup(format.bytes, WEIR_LINE);
	packet = cursor->rounds->prepare(cursor->rounds, cursor->slot, format.lanes);
	/* Every rank needs the scales to convert its values, so those rounds have no direction. */
	if (round != ROUND_SCALES && round != ROUND_EXPONENTS)
		packet->route = task_direction(task, cursor->unit);
	packet->terms = sources &&
			(format.lanes == WEIR_LANES_WIDEN16 || format.lanes == WEIR_LANES_FLOATING);
	if (sources)
		fill(cursor, task->sources[0], packet);
	if (sources > 1)
		add_partitions(cursor, packet, format.bytes);
	filled = sources || (packet->route & WEIR_ROUTE_FROM) ? format.bytes : 0;
	memset(packet_payload(packet) + filled, 0, length - filled);
	cursor->rounds->submit(cursor->rounds, cursor->slot, length);
}

static void send_levels(struct slot_cursor *cursor)
{
	struct rounds *rounds = cursor->rounds;
	struct weir_hdr *packet =
		rounds->prepare(rounds, cursor->slot, stream_lanes(cursor->place));

	cursor->round = ROUND_LEVELS;
	stream_put(cursor->task->stream, cursor->place, packet_payload(packet));
	rounds->submit(rounds, cursor->slot,
		       stream_level_bytes(cursor->task->stream, cursor->place));
}

/* Most rounds of a long call are these, so the usual case goes without send_round()'s choices. */
static void send_chunk(struct slot_cursor *cursor)
{
	const struct task *task = cursor->task;
	struct chunk *chunk = &cursor->part.chunk;
	struct weir_hdr *packet;

	cursor->unit = stream_chunk(task->stream, cursor->place, chunk);
	cursor->exps = stream_levels(task->stream, cursor->place);
	cursor->done = 0;
	if (task->call.partitions || chunk->count < task->chunk_values) {
		send_round(cursor, ROUND_ELEMENTS);
		return;
	}
	cursor->round = ROUND_ELEMENTS;
	packet = cursor->rounds->prepare(cursor->rounds, cursor->slot, element_lanes(chunk));
	packet->route = task_direction(task, cursor->unit);
	packet->terms = chunk->short_lanes;
	element_put(chunk, cursor->exps, packet_payload(packet));
	cursor->rounds->submit(cursor->rounds, cursor->slot, element_wire_bytes(chunk));
}

static void get_values(const struct slot_cursor *cursor, const struct chunk *chunk,
		       const void *payload)
{
	if (cursor->round == ROUND_BLOCKS)
		block_get(cursor->codec, chunk, &cursor->scales, payload, cursor->agreed);
	else if (cursor->round == ROUND_ELEMENTS)
		element_get(chunk, cursor->exps + exponent_bytes(cursor, cursor->done), payload);
	else if (chunk->in && !call_reduces(&cursor->task->call))
		/* The box does not send a rank its own segment of an allgather. */
		memmove(chunk->out, chunk->in, chunk->count * types[chunk->type].bytes);
	else
		plain_get(chunk, payload);
}

static void take_values(struct slot_cursor *cursor, const void *payload)
{
	struct chunk chunk = slice_of(cursor, cursor->part.chunk, cursor->done);
	union room room;

	if (cursor->task->sparse && chunk.paired && !chunk.absent)
		chunk = read_part(cursor, &cursor->part, cursor->task->sources[0], &room);
	chunk.out = cursor->task->sparse ? &room : chunk.out;
	if (chunk.out)
		get_values(cursor, &chunk, payload);
	cursor->done += chunk.count;
	if (cursor->task->sparse)
		span_unpack(&cursor->span, cursor->part.batch, &room);
}

static size_t next_unit(const struct slot_cursor *cursor)
{
	return cursor->unit + cursor->task->window;
}

static struct part unit_part(const struct slot_cursor *cursor, size_t unit)
{
	if (unit >= cursor->task->units)
		return (struct part){ 0 };
	return (struct part){ .chunk = task_unit(cursor->task, unit) };
}

static struct part batch_part(const struct slot_cursor *cursor, unsigned int first)
{
	unsigned int most = cursor->task->chunk_values / CODEC_BLOCK;
	struct part part = { cursor->span.whole, span_batch(&cursor->span, first, most) };

	part.chunk.in = part.chunk.out = NULL;
	part.chunk.count = (size_t)part.batch.blocks * CODEC_BLOCK;
	return part;
}

/* The part's first round, once any scales that it needs are agreed. */
static enum round_kind first_round(const struct slot_cursor *cursor)
{
	if (call_has_blocks(&cursor->task->call))
		return cursor->scales.nonfinite ? ROUND_CLASSES : ROUND_BLOCKS;
	if (cursor->task->opening == OPENING_EXPONENTS)
		return ROUND_ELEMENTS;
	return cursor->task->call.precision ? ROUND_EXPONENTS : ROUND_PLAIN;
}

static void start_part(struct slot_cursor *cursor, struct part part, bool has_scales)
{
	cursor->part = part;
	cursor->next = cursor->task->sparse ? batch_part(cursor, part.batch.end) :
					      unit_part(cursor, next_unit(cursor));
	cursor->done = 0;
	cursor->exps = cursor->task->opening == OPENING_EXPONENTS ?
			       opening_exponents(cursor->task, cursor->opening, cursor->unit) :
			       cursor->agreed;
	send_round(cursor, has_scales || !call_has_blocks(&cursor->task->call) ?
				   first_round(cursor) :
				   ROUND_SCALES);
}

static void start_span(struct slot_cursor *cursor)
{
	span_init(&cursor->span, task_segment(cursor->task, 0), cursor->unit, cursor->task->units);
	send_round(cursor, ROUND_MAP);
}

void slot_cursor_resume(struct slot_cursor *cursor)
{
	const struct stream *stream = cursor->task->stream;
	enum readiness readiness = stream ? stream_seek(stream, &cursor->place) : UNIT_NONE;

	/* The slots of a short stream's levels go on to the next call's, and take no values. */
	if (cursor->slot > task_value_slots(cursor->task) && cursor->place.stage == STAGE_VALUES)
		readiness = UNIT_NONE;
	cursor->waits = readiness == UNIT_WAITS;
	if (readiness == UNIT_NONE)
		cursor->task = NULL;
	if (readiness != UNIT_READY)
		return;
	if (cursor->place.stage == STAGE_VALUES)
		send_chunk(cursor);
	else
		send_levels(cursor);
}

void slot_cursor_start(struct slot_cursor *cursor, struct task *task, size_t unit,
		       const void *opening)
{
	cursor->task = task;
	cursor->unit = unit;
	cursor->opening = opening;
	if (task->sparse)
		start_span(cursor);
	else
		start_part(cursor, unit_part(cursor, unit),
			   opening_scales(task, opening, unit, &cursor->scales));
}

void slot_cursor_enter_stream(struct slot_cursor *cursor, struct task *task, struct place first,
			      unsigned int stride)
{
	cursor->task = task;
	cursor->place = first;
	cursor->stride = stride;
	slot_cursor_resume(cursor);
}

static void finish_unit(struct slot_cursor *cursor)
{
	cursor->task->units_left--;
	cursor->unit = next_unit(cursor);
	if (cursor->unit >= cursor->task->units)
		cursor->task = NULL;
	else if (cursor->task->sparse)
		start_span(cursor);
	else
		start_part(cursor, cursor->next, true);
}

static void continue_span(struct slot_cursor *cursor, struct part part, bool has_scales)
{
	if (part.chunk.count)
		start_part(cursor, part, has_scales);
	else
		finish_unit(cursor);
}

static bool advance_in_stream(struct slot_cursor *cursor, const void *payload)
{
	bool ends_stage;

	if (cursor->round == ROUND_ELEMENTS && cursor->part.chunk.out)
		element_get(&cursor->part.chunk, cursor->exps, payload);
	ends_stage = stream_get(cursor->task->stream, cursor->place, payload);
	cursor->place.index += cursor->stride;
	slot_cursor_resume(cursor);
	return ends_stage;
}

bool slot_cursor_advance(struct slot_cursor *cursor, const struct result *result)
{
	if (cursor->task->stream)
		return advance_in_stream(cursor, result->payload);
	switch (cursor->round) {
	case ROUND_MAP:
		span_get_map(&cursor->span, result->payload);
		continue_span(cursor, batch_part(cursor, 0), false);
		break;
	case ROUND_SCALES:
		cursor->scales = result->hdr->meta.scales;
		send_round(cursor, first_round(cursor));
		break;
	case ROUND_CLASSES:
	case ROUND_EXPONENTS:
		memcpy(cursor->agreed, result->payload, result->length);
		send_round(cursor, cursor->round == ROUND_CLASSES ? ROUND_BLOCKS : ROUND_ELEMENTS);
		break;
	default:
		take_values(cursor, result->payload);
		cursor->scales = result->hdr->meta.scales;
		if (cursor->done < cursor->part.chunk.count)
			send_round(cursor, ROUND_ELEMENTS);
		else if (cursor->task->sparse)
			continue_span(cursor, cursor->next, true);
		else
			finish_unit(cursor);
	}
	return false;
}
