// SPDX-License-Identifier: MIT
#include "lib/reduce.h"

#include "common/error.h"
#include "common/util.h"
#include "lib/call.h"
#include "lib/chunk.h"

/* What a data slot's round in flight carries. */
enum stage {
	STAGE_SCALES,  /* only exponents, for a first chunk that the opening had no room for */
	STAGE_CLASSES, /* which values are NaN or infinite */
	STAGE_VALUES,  /* and the exponents of the slot's next chunk */
};

struct track {
	size_t chunk;
	enum stage stage;
	struct weir_scales scales;
	__u8 classes[WEIR_MAX_PAYLOAD / VALUE_BYTES];
};

enum opening {
	OPENING_WHOLE,	  /* integers that fit in it are summed there */
	OPENING_GATHERED, /* a small call's floats, side by side */
	OPENING_SCALES,
	OPENING_BARE,
};

int reduce_init(struct reduce *reduce, struct window *window)
{
	*reduce = (struct reduce){
		.window = window,
		.codec = codec_list()[0],
		.tracks = calloc(window->session.window, sizeof(struct track)),
		.chunk_values = window->session.payload / VALUE_BYTES,
	};
	return reduce->tracks ? 0 : fail(ENOMEM, "out of memory");
}

void reduce_free(struct reduce *reduce)
{
	free(reduce->tracks);
	reduce->tracks = NULL;
}

static struct chunk chunk_at(const struct reduce *reduce, size_t index)
{
	size_t first = index * reduce->chunk_values;

	return (struct chunk){
		.codec = reduce->codec,
		.in = reduce->call.in + first * VALUE_BYTES,
		.out = reduce->call.out + first * VALUE_BYTES,
		.count = MIN(reduce->chunk_values, reduce->call.count - first),
		.ranks = reduce->window->session.size,
		.divisor = reduce->call.op == WEIR_AVG ? reduce->window->session.size : 1,
	};
}

static void submit(struct reduce *reduce, unsigned int slot, size_t payload_length)
{
	window_submit(reduce->window, slot, payload_length);
	reduce->busy++;
}

static void scan_chunk(const struct reduce *reduce, size_t index, struct weir_scales *scales)
{
	struct chunk chunk = chunk_at(reduce, index);

	chunk_scan(&chunk, scales);
}

static void send_round(struct reduce *reduce, struct track *track, enum stage stage)
{
	size_t next = track->chunk + reduce->window->session.window;
	struct chunk chunk = chunk_at(reduce, track->chunk);
	unsigned int slot = 1 + (track - reduce->tracks);
	bool floats = reduce->call.type == WEIR_F32;
	struct weir_hdr *packet =
		window_prepare(reduce->window, slot, floats ? WEIR_LANES_ADD64 : WEIR_LANES_ADD32);

	track->stage = stage;
	if (!floats) {
		chunk_put_integers(&chunk, packet_payload(packet));
	} else if (stage == STAGE_SCALES) {
		chunk_scan(&chunk, &packet->meta.scales);
	} else if (stage == STAGE_CLASSES) {
		chunk_put_classes(&chunk, packet_payload(packet));
	} else {
		chunk_put_floats(&chunk, &track->scales, packet_payload(packet));
		if (next < reduce->chunks)
			scan_chunk(reduce, next, &packet->meta.scales);
	}
	submit(reduce, slot, stage == STAGE_SCALES ? 0 : chunk_wire_bytes(&chunk));
}

/* Goes on with the track's chunk, now that its scales are agreed. */
static void send_chunk(struct reduce *reduce, struct track *track)
{
	send_round(reduce, track, track->scales.nonfinite ? STAGE_CLASSES : STAGE_VALUES);
}

static void finish_round(struct reduce *reduce, struct track *track, const struct weir_hdr *result)
{
	struct chunk chunk = chunk_at(reduce, track->chunk);

	if (track->stage == STAGE_CLASSES) {
		chunk_get_classes(&chunk, packet_payload(result), track->classes);
		send_round(reduce, track, STAGE_VALUES);
		return;
	}
	if (track->stage == STAGE_VALUES) {
		if (reduce->call.type == WEIR_F32)
			chunk_get_floats(&chunk, &track->scales, packet_payload(result),
					 track->classes);
		else
			chunk_get_integers(&chunk, packet_payload(result));
		track->chunk += reduce->window->session.window;
	}
	track->scales = result->meta.scales;
	if (track->chunk < reduce->chunks)
		send_chunk(reduce, track);
}

static enum opening opening_kind(const struct reduce *reduce)
{
	if (!reduce->chunks)
		return OPENING_BARE;
	if (reduce->call.type != WEIR_F32)
		return reduce->chunks == 1 ? OPENING_WHOLE : OPENING_BARE;
	if (reduce->call.count <= SMALL_CALL_BYTES / VALUE_BYTES / reduce->window->session.size)
		return OPENING_GATHERED;
	return OPENING_SCALES;
}

/* How much of a struct weir_scales a chunk uses. */
static size_t scales_bytes(const struct reduce *reduce)
{
	return offsetof(struct weir_scales, exps) + reduce->chunk_values / CODEC_BLOCK;
}

static size_t first_chunks(const struct reduce *reduce)
{
	return MIN(reduce->chunks, reduce->window->session.window);
}

static size_t chunks_scaled_in_opening(const struct reduce *reduce)
{
	return MIN(first_chunks(reduce), reduce->window->session.payload / scales_bytes(reduce));
}

static size_t put_first_scales(const struct reduce *reduce, __u8 *payload)
{
	size_t chunks = chunks_scaled_in_opening(reduce), each = scales_bytes(reduce);
	size_t length = roundup(chunks * each, WEIR_LINE);

	memset(payload, 0, length);
	for (size_t i = 0; i < chunks; i++) {
		struct weir_scales scales = { 0 };

		scan_chunk(reduce, i, &scales);
		memcpy(payload + i * each, &scales, each);
	}
	return length;
}

static void send_opening(struct reduce *reduce, struct weir_call description)
{
	enum opening kind = opening_kind(reduce);
	struct weir_hdr *packet =
		window_prepare(reduce->window, WEIR_OPENING_SLOT,
			       kind == OPENING_SCALES ? WEIR_LANES_MAX8 : WEIR_LANES_ADD32);
	void *payload = packet_payload(packet);
	size_t length = 0;

	packet->meta.calls[0] = description;
	if (kind == OPENING_SCALES) {
		length = put_first_scales(reduce, payload);
	} else if (kind != OPENING_BARE) {
		struct chunk chunk = chunk_at(reduce, 0);

		length = kind == OPENING_WHOLE ?
				 chunk_put_integers(&chunk, payload) :
				 chunk_put_gathered(&chunk, reduce->window->session.rank, payload);
	}
	submit(reduce, WEIR_OPENING_SLOT, length);
}

/* scales is NULL for integers. */
static void start_tracks(struct reduce *reduce, const __u8 *scales)
{
	size_t each = scales_bytes(reduce);

	for (size_t i = 0; i < first_chunks(reduce); i++) {
		struct track *track = &reduce->tracks[i];

		track->chunk = i;
		track->scales = (struct weir_scales){ 0 };
		if (scales && i >= chunks_scaled_in_opening(reduce)) {
			send_round(reduce, track, STAGE_SCALES);
			continue;
		}
		if (scales)
			memcpy(&track->scales, scales + i * each, each);
		send_chunk(reduce, track);
	}
}

static void finish_opening(struct reduce *reduce, const struct weir_hdr *result)
{
	enum opening kind = opening_kind(reduce);
	struct chunk chunk;

	if (result->flags & WEIR_FLAG_CONFLICT) {
		reduce->conflicted = true;
		memcpy(reduce->conflict, result->meta.calls, sizeof(reduce->conflict));
	} else if (kind == OPENING_BARE || kind == OPENING_SCALES) {
		start_tracks(reduce, kind == OPENING_SCALES ? packet_payload(result) : NULL);
	} else {
		chunk = chunk_at(reduce, 0);
		if (kind == OPENING_WHOLE)
			chunk_get_integers(&chunk, packet_payload(result));
		else
			chunk_get_gathered(&chunk, packet_payload(result));
	}
}

int reduce_start(struct reduce *reduce, const struct call *call, uint64_t now)
{
	const struct weir_call invalid = { .collective = WEIR_COLLECTIVE_INVALID };
	int err = call_check(call);

	reduce->call = err ? (struct call){ 0 } : *call;
	reduce->chunks = howmany(reduce->call.count, reduce->chunk_values);
	reduce->conflicted = false;
	window_start_call(reduce->window, now);
	send_opening(reduce, err ? invalid : call_describe(call));
	return err;
}

void reduce_receive(struct reduce *reduce, struct weir_hdr *packet, size_t length, uint64_t now)
{
	if (!window_receive(reduce->window, packet, length, now))
		return;
	reduce->busy--;
	if (packet->slot == WEIR_OPENING_SLOT)
		finish_opening(reduce, packet);
	else
		finish_round(reduce, &reduce->tracks[packet->slot - 1], packet);
}

int reduce_outcome(const struct reduce *reduce)
{
	return reduce->conflicted ? call_explain_conflict(reduce->conflict) : 0;
}
