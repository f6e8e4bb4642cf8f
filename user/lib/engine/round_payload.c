// SPDX-License-Identifier: MIT
#include "lib/engine/round_payload.h"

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

void round_payload_send(struct slot_cursor *track, enum stage stage)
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

void round_payload_take(struct slot_cursor *track, const struct result *result)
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
