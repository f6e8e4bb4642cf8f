// SPDX-License-Identifier: MIT
#include "lib/engine/slot_cursor.h"

#include <string.h>

#include "common/util.h"
#include "lib/codec/block.h"
#include "lib/codec/combine.h"
#include "lib/codec/element.h"
#include "lib/codec/plain.h"

/* A chunk's values in memory are never more than a payload. */
union room {
	struct weir_hdr hdr;
	__u8 bytes[PACKET_MAX];
};

struct round {
	enum weir_lanes lanes;
	size_t bytes;
};

static struct chunk vector_of(const struct slot_cursor *track, const void *source)
{
	struct chunk whole = task_segment(track->task, &track->rounds->session, 0);

	whole.in = source;
	return whole;
}

/* The load as one of the rank's sources has it. */
static struct chunk read_load(const struct slot_cursor *track, const struct load *load,
			      const void *source, union room *room)
{
	struct chunk chunk = load->chunk, whole;

	if (!track->task->sparse) {
		chunk.in = source + (chunk.in - track->task->call.in);
		return chunk;
	}
	whole = vector_of(track, source);
	span_pack(&track->span, load->batch, &whole, room);
	chunk.in = room;
	return chunk;
}

static struct chunk part_of(const struct slot_cursor *track, struct chunk load, size_t first)
{
	return chunk_part(load, first, track->task->chunk_values);
}

static size_t exponent_bytes(const struct slot_cursor *track, size_t values)
{
	return values * element_lane_bytes(track->task->call.type) / ELEMENT_RATIO;
}

static struct round round_for(const struct slot_cursor *track)
{
	const struct chunk *load = &track->load.chunk;
	bool doubles = load->type == WEIR_F64;

	switch (track->stage) {
	case STAGE_MAP:
		return (struct round){ WEIR_LANES_OR, span_map_bytes(&track->span) };
	case STAGE_PLAIN:
		return (struct round){ plain_lanes(load->type, load->op),
				       load->count * types[load->type].bytes };
	case STAGE_SCALES:
		return (struct round){ WEIR_LANES_MAX8, 0 };
	case STAGE_CLASSES:
		return (struct round){ WEIR_LANES_OR, load->count };
	case STAGE_BLOCKS:
		return (struct round){ block_lanes(load), block_wire_bytes(load) };
	case STAGE_EXPONENTS:
		return (struct round){ doubles ? WEIR_LANES_MAX16 : WEIR_LANES_MAX8,
				       exponent_bytes(track, load->count) };
	default:
		return (struct round){ doubles ? WEIR_LANES_ADD64 : WEIR_LANES_ADD32,
				       part_of(track, *load, track->done).count *
					       element_lane_bytes(load->type) };
	}
}

static void fill(const struct slot_cursor *track, const void *source, struct weir_hdr *packet)
{
	void *payload = packet_payload(packet);
	struct chunk chunk, part;
	union room room;

	chunk = track->stage == STAGE_MAP ? vector_of(track, source) :
					    read_load(track, &track->load, source, &room);
	switch (track->stage) {
	case STAGE_MAP:
		span_put_map(&track->span, &chunk, payload);
		break;
	case STAGE_PLAIN:
		plain_put(&chunk, payload);
		break;
	case STAGE_SCALES:
		block_scan(track->codec, &chunk, &packet->meta.scales);
		break;
	case STAGE_CLASSES:
		block_put_classes(&chunk, payload);
		break;
	case STAGE_BLOCKS:
		block_put(track->codec, &chunk, &track->scales, payload);
		if (!track->next.chunk.count)
			break;
		chunk = read_load(track, &track->next, source, &room);
		block_scan(track->codec, &chunk, &packet->meta.scales);
		break;
	case STAGE_EXPONENTS:
		for (size_t first = 0; first < chunk.count; first += part.count) {
			part = part_of(track, chunk, first);
			element_scan(&part, payload + exponent_bytes(track, first));
		}
		break;
	case STAGE_ELEMENTS:
		part = part_of(track, chunk, track->done);
		element_put(&part, track->notes + exponent_bytes(track, track->done), payload);
	}
}

/* Each is converted by itself, so that the bits do not depend on which rank was granted it. */
static void add_source(const struct slot_cursor *track, const void *source, struct weir_hdr *packet,
		       size_t bytes)
{
	union room more;

	more.hdr = (struct weir_hdr){ 0 };
	fill(track, source, &more.hdr);
	combine_data(packet, &more.hdr, bytes);
}

static void send_round(struct slot_cursor *track, enum stage stage)
{
	const struct task *task = track->task;
	const struct session *session = &track->rounds->session;
	unsigned int sources = task->sparse || track->load.chunk.in ? task->source_count : 0;
	struct weir_hdr *packet;
	struct round round;
	size_t filled, length;

	track->stage = stage;
	round = round_for(track);
	length = roundup(round.bytes, WEIR_LINE);
	packet = track->rounds->prepare(track->rounds, track->slot, round.lanes);
	/* Every rank needs the exponents. */
	if (stage != STAGE_SCALES && stage != STAGE_EXPONENTS)
		packet->route = task_route(task, session, track->unit);
	if (sources)
		fill(track, task->sources[0], packet);
	for (unsigned int i = 1; i < sources; i++)
		add_source(track, task->sources[i], packet, round.bytes);
	filled = sources || (packet->route & WEIR_ROUTE_FROM) ? round.bytes : 0;
	memset(packet_payload(packet) + filled, 0, length - filled);
	track->rounds->submit(track->rounds, track->slot, length);
}

static void get_values(const struct slot_cursor *track, const struct chunk *chunk,
		       const void *payload)
{
	if (track->stage == STAGE_BLOCKS)
		block_get(track->codec, chunk, &track->scales, payload, track->notes);
	else if (track->stage == STAGE_ELEMENTS)
		element_get(chunk, track->notes + exponent_bytes(track, track->done), payload);
	else if (chunk->in && !call_reduces(&track->task->call))
		/* A rank's own part of an allgather need not come back. */
		memmove(chunk->out, chunk->in, chunk->count * types[chunk->type].bytes);
	else
		plain_get(chunk, payload);
}

static void take_values(struct slot_cursor *track, const void *payload)
{
	struct chunk chunk = part_of(track, track->load.chunk, track->done), whole;
	union room room;

	chunk.out = track->task->sparse ? &room : chunk.out;
	if (chunk.out)
		get_values(track, &chunk, payload);
	track->done += chunk.count;
	if (!track->task->sparse)
		return;
	whole = vector_of(track, NULL);
	span_unpack(&track->span, track->load.batch, &whole, &room);
}

static void take_result(struct slot_cursor *track, const struct result *result)
{
	struct chunk whole;

	switch (track->stage) {
	case STAGE_MAP:
		whole = vector_of(track, NULL);
		span_get_map(&track->span, &whole, result->payload);
		break;
	case STAGE_SCALES:
		track->scales = result->hdr->meta.scales;
		break;
	case STAGE_CLASSES:
	case STAGE_EXPONENTS:
		memcpy(track->notes, result->payload, result->length);
		break;
	default:
		take_values(track, result->payload);
		track->scales = result->hdr->meta.scales;
	}
}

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
	send_round(track, has_scales || !call_has_blocks(&track->task->call) ? first_stage(track) :
									       STAGE_SCALES);
}

static void start_span(struct slot_cursor *track)
{
	struct chunk whole = task_segment(track->task, &track->rounds->session, 0);

	span_init(&track->span, &whole, track->unit, track->task->units);
	send_round(track, STAGE_MAP);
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
	take_result(track, result);
	if (track->stage == STAGE_MAP)
		continue_span(track, batch_load(track, 0), false);
	else if (track->stage == STAGE_SCALES)
		send_round(track, first_stage(track));
	else if (track->stage == STAGE_CLASSES)
		send_round(track, STAGE_BLOCKS);
	else if (track->done < track->load.chunk.count)
		send_round(track, STAGE_ELEMENTS);
	else if (track->task->sparse)
		continue_span(track, track->next, true);
	else
		finish_unit(track);
}
