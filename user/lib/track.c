// SPDX-License-Identifier: MIT
#include "lib/track.h"

#include <string.h>

#include "common/util.h"
#include "lib/block.h"
#include "lib/element.h"
#include "lib/plain.h"

static struct chunk unit_at(const struct track *track, size_t unit)
{
	return task_unit(track->task, &track->window->session, unit);
}

static struct chunk chunk_at(const struct track *track, size_t first)
{
	return chunk_part(unit_at(track, track->unit), first, track->task->chunk_values);
}

static size_t next_unit(const struct track *track)
{
	return track->unit + track->window->session.window;
}

static size_t exponent_bytes(const struct track *track, size_t values)
{
	return values * element_lane_bytes(track->task->call.type) / ELEMENT_RATIO;
}

static struct weir_hdr *prepare(struct track *track, enum stage stage, enum weir_lanes lanes)
{
	struct weir_hdr *packet = window_prepare(track->window, track->slot, lanes);

	track->stage = stage;
	/* Every rank needs the exponents. */
	if (stage != STAGE_SCALES && stage != STAGE_EXPONENTS)
		packet->route = task_route(track->task, &track->window->session, track->unit);
	return packet;
}

static void submit(const struct track *track, struct weir_hdr *packet, size_t bytes)
{
	size_t length = roundup(bytes, WEIR_LINE);

	memset(packet_payload(packet) + bytes, 0, length - bytes);
	window_submit(track->window, track->slot, length);
}

static void send_plain(struct track *track)
{
	struct chunk chunk = chunk_at(track, 0);
	struct weir_hdr *packet = prepare(track, STAGE_PLAIN, plain_lanes(chunk.type, chunk.op));

	if (chunk.in)
		plain_put(&chunk, packet_payload(packet));
	submit(track, packet, chunk.count * types[chunk.type].bytes);
}

static void take_plain(const struct track *track, const void *payload)
{
	struct chunk chunk = chunk_at(track, 0);

	if (!chunk.out)
		return;
	/* A rank's own part of an allgather does not come back. */
	if (chunk.in && !call_reduces(&track->task->call))
		memmove(chunk.out, chunk.in, chunk.count * types[chunk.type].bytes);
	else
		plain_get(&chunk, payload);
}

static void send_scales(struct track *track)
{
	struct weir_hdr *packet = prepare(track, STAGE_SCALES, WEIR_LANES_MAX8);
	struct chunk chunk = chunk_at(track, 0);

	block_scan(track->codec, &chunk, &packet->meta.scales);
	submit(track, packet, 0);
}

static void send_classes(struct track *track)
{
	struct weir_hdr *packet = prepare(track, STAGE_CLASSES, WEIR_LANES_OR);
	struct chunk chunk = chunk_at(track, 0);

	block_put_classes(&chunk, packet_payload(packet));
	submit(track, packet, chunk.count);
}

static void send_blocks(struct track *track)
{
	struct chunk chunk = chunk_at(track, 0);
	struct weir_hdr *packet = prepare(track, STAGE_BLOCKS, block_lanes(&chunk));

	block_put(track->codec, &chunk, &track->scales, packet_payload(packet));
	if (next_unit(track) < track->task->units) {
		struct chunk next = unit_at(track, next_unit(track));

		block_scan(track->codec, &next, &packet->meta.scales);
	}
	submit(track, packet, block_wire_bytes(&chunk));
}

static void send_exponents(struct track *track)
{
	struct weir_hdr *packet =
		prepare(track, STAGE_EXPONENTS,
			track->task->call.type == WEIR_F64 ? WEIR_LANES_MAX16 : WEIR_LANES_MAX8);
	size_t count = unit_at(track, track->unit).count;

	for (size_t first = 0; first < count; first += track->task->chunk_values) {
		struct chunk chunk = chunk_at(track, first);

		element_scan(&chunk, packet_payload(packet) + exponent_bytes(track, first));
	}
	track->done = 0;
	submit(track, packet, exponent_bytes(track, count));
}

static void send_elements(struct track *track)
{
	struct chunk chunk = chunk_at(track, track->done);
	struct weir_hdr *packet =
		prepare(track, STAGE_ELEMENTS,
			chunk.type == WEIR_F64 ? WEIR_LANES_ADD64 : WEIR_LANES_ADD32);

	element_put(&chunk, track->notes + exponent_bytes(track, track->done),
		    packet_payload(packet));
	submit(track, packet, chunk.count * element_lane_bytes(chunk.type));
}

/* With blocks, the unit's scales must be agreed. */
static void send_unit(struct track *track)
{
	if (call_has_blocks(&track->task->call) && track->scales.nonfinite)
		send_classes(track);
	else if (call_has_blocks(&track->task->call))
		send_blocks(track);
	else if (track->task->call.precision == WEIR_PRECISION_ELEMENT)
		send_exponents(track);
	else
		send_plain(track);
}

void track_start(struct track *track, struct task *task, size_t unit,
		 const struct weir_scales *scales)
{
	track->task = task;
	track->unit = unit;
	track->done = 0;
	if (scales)
		track->scales = *scales;
	if (call_has_blocks(&task->call) && !scales)
		send_scales(track);
	else
		send_unit(track);
}

/* Returns whether that was the unit's last round. If not, it sends the next. */
static bool take_result(struct track *track, const struct weir_hdr *result)
{
	struct chunk chunk = chunk_at(track, track->done);
	const void *payload = packet_payload(result);

	switch (track->stage) {
	case STAGE_PLAIN:
		take_plain(track, payload);
		return true;
	case STAGE_SCALES:
		track->scales = result->meta.scales;
		send_unit(track);
		return false;
	case STAGE_CLASSES:
		if (chunk.out)
			memcpy(track->notes, payload, chunk.count);
		send_blocks(track);
		return false;
	case STAGE_BLOCKS:
		if (chunk.out)
			block_get(track->codec, &chunk, &track->scales, payload, track->notes);
		track->scales = result->meta.scales;
		return true;
	case STAGE_EXPONENTS:
		memcpy(track->notes, payload,
		       exponent_bytes(track, unit_at(track, track->unit).count));
		break;
	case STAGE_ELEMENTS:
		if (chunk.out)
			element_get(&chunk, track->notes + exponent_bytes(track, track->done),
				    payload);
		track->done += chunk.count;
		if (track->done == unit_at(track, track->unit).count)
			return true;
	}
	send_elements(track);
	return false;
}

void track_advance(struct track *track, const struct weir_hdr *result)
{
	if (!take_result(track, result))
		return;
	track->task->units_left--;
	track->unit = next_unit(track);
	if (track->unit < track->task->units)
		send_unit(track);
	else
		track->task = NULL;
}
