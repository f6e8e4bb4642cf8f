// SPDX-License-Identifier: MIT
/*
 * weir_batch, fed batches of one job's changed packets. Only the speed may depend on how packets
 * arrive. So each input is played three times: as batches, one packet at a time, and through XDP.
 * The first two must send the same packets to the same places, and all must leave the same slots.
 * With WEIR_DEBUG, it prints what is sent.
 */
#include <stdio.h>

#include "common/ranks.h"
#include "control/state/map.h"
#include "fuzz/fuzzed_job.h"
#include "support/tap.h"
#include "support/vectors.h"

#define MOST_BATCHES 8
#define MOST_PACKETS 64 /* in a batch */
#define RUN_SEED     1

enum way {
	AS_BATCHES,
	ONE_BY_ONE,
	THROUGH_XDP,
};

struct outcome {
	uint64_t hashes[16384]; /* of each packet sent, once: a split batch may repeat one */
	size_t count;
	uint64_t packets, slots; /* the sum of those, and a digest of the job's slots */
};

static __attribute__((section("__libfuzzer_extra_counters")))
uint8_t moved[FUZZED_KINDS][3][COUNTERS];

static struct fuzzed_job fuzzed;
static struct tap tap;
static struct outcome outcome;

/* Copies a packet out of a datagram, and says whether its integrity check is right. */
static bool read_packet(struct packet *packet, const __u8 *bytes, size_t length)
{
	__u32 claimed;

	require(length >= sizeof(packet->hdr) && length <= PACKET_MAX && length % WEIR_LINE == 0);
	memcpy(packet, bytes, length);
	claimed = packet->hdr.check;
	packet_seal(&packet->hdr, length);
	return packet->hdr.check == claimed;
}

static void note_packet(unsigned int port, const __u8 *bytes, size_t length)
{
	struct packet packet;
	uint64_t hash;

	require(read_packet(&packet, bytes, length));
	packet.hdr.check = port;
	/* These flags say how packets travelled. */
	if (packet.hdr.prefix.kind == WEIR_KIND_ECHO)
		packet.hdr.flags &= ~WEIR_FLAG_IN_MEMORY;
	else if (packet.hdr.prefix.kind >= WEIR_KIND_RESULT)
		packet.hdr.flags &= ~WEIR_FLAG_PACKED;
	hash = vectors_hash(&packet, length);
	for (size_t i = 0; i < outcome.count; i++)
		if (outcome.hashes[i] == hash)
			return;
	require(outcome.count < ARRAY_SIZE(outcome.hashes));
	outcome.hashes[outcome.count++] = hash;
	outcome.packets += hash;
	if (getenv("WEIR_DEBUG"))
		fprintf(stderr, "to port %u: kind %u, slot %u, round %u, %zu bytes, hash %lx\n",
			port, packet.hdr.prefix.kind, packet.hdr.slot, packet.hdr.seq, length,
			hash);
}

static void note_datagram(void *context, const struct frame_view *datagram)
{
	size_t step = datagram->length;
	struct packet first;

	(void)context;
	/* The input can put any flags into an echo or a parent's result, so they prove nothing. */
	if (read_packet(&first, datagram->payload, MIN(step, sizeof(first.hdr))))
		step = packet_step(&first.hdr, step);
	for (size_t at = 0; at < datagram->length; at += step)
		note_packet(datagram->path.peer.port, datagram->payload + at,
			    MIN(step, datagram->length - at));
}

static bool is_join(const struct packet *packet)
{
	return packet->hdr.prefix.kind == WEIR_KIND_JOIN ||
	       packet->hdr.prefix.kind == WEIR_KIND_ANSWER;
}

/* Packets like the first for the slots after it, some of them changed. Returns their length. */
static size_t take_batch(struct input *input, struct packet first, __u8 *batch)
{
	const size_t step = sizeof(first.hdr) + first.length;
	size_t count = 1 + input_below(input, MIN(MOST_PACKETS, TAP_MAX_BATCH / step));
	uint64_t changed = input_below(input, 2) ? input_below(input, 1 << 16) : 0;
	size_t last = input_below(input, 4) == 3 ? 1 + input_below(input, step) : step;

	for (size_t i = 0;; i++) {
		size_t length = i + 1 < count ? step : roundup(last, last % 8 ? 1 : WEIR_LINE);
		struct packet packet = first;

		packet.hdr.slot += i;
		packet.payload[0] += first.hdr.seat + i;
		if (changed >> i % 16 & 1)
			input_patch(input, &packet, sizeof(packet.hdr));
		packet_seal(&packet.hdr, length);
		memcpy(batch + i * step, &packet, length);
		/* What follows a first packet that is a join goes to the controller with it. */
		if (i + 1 == count || (!i && is_join(&packet)))
			return i * step + length;
	}
}

static void send_as(enum way way, const struct weir_path *path, const __u8 *batch, size_t length,
		    struct tap_style style)
{
	static struct test_frame frame;

	if (way == AS_BATCHES) {
		tap_send(&tap, path, batch, length, style);
		return;
	}
	length -= style.surplus;
	for (size_t at = 0; at < length; at += style.step) {
		size_t one = MIN(style.step, length - at);

		if (way == ONE_BY_ONE) {
			tap_send(&tap, path, batch + at, one,
				 (struct tap_style){ .frame.checksum = at % 3 });
			continue;
		}
		frame_build(&frame, path, batch + at, one, NULL);
		box_run(tap.box, &frame);
	}
}

static void send_batch(struct input *input, enum way way, struct packet first, unsigned int nth)
{
	struct tap_style style = { .frame.checksum = CHECKSUM_DEFERRED,
				   .step = sizeof(first.hdr) + first.length };
	const struct weir_counters before = box_counters(tap.box);
	static __u8 batch[TAP_MAX_BATCH];
	size_t length = take_batch(input, first, batch);
	uint64_t choice = input_below(input, 8);

	style.frame.options = choice == 6 ? 8 : 0;
	if (choice == 7 && length > style.step)
		style.surplus =
			length - style.step * (1 + input_below(input, (length - 1) / style.step));
	send_as(way, &first.path, batch, length, style);
	tap_receive(&tap, note_datagram, NULL);
	if (way == AS_BATCHES)
		note_counters(moved[nth][first.hdr.route / WEIR_ROUTE_TO % 3], tap.box, &before);
}

/* Each time, the run has the same epoch and tokens, and has heard from nobody. */
static void renew_run(struct run *run)
{
	box_renew_run(run, 0, RUN_SEED);
	for_each_rank(seat, run->job.members)
		assert_ok(map_set(run->state->presence, run->index * WEIR_MAX_RANKS + seat,
				  &(struct weir_presence){ 0 }));
}

static void play(struct input input, enum way way)
{
	struct run *run = &fuzzed.job.run;

	renew_run(run);
	outcome.count = outcome.packets = 0;
	for (int i = 0; i < MOST_BATCHES && input.length; i++) {
		unsigned int nth = input_below(&input, 2) ? input_below(&input, FUZZED_KINDS) : 0;
		const struct packet first = fuzzed_job_packet(&fuzzed, &input, nth);
		uint64_t silent = input_below(&input, 2) ? input_below(&input, 256) : 0;

		for_each_rank(rank, run->job.members & ~silent)
			send_batch(&input, way, fuzzed_job_packet_of(&fuzzed, first, rank), nth);
	}
	/* The slot of a quorum's opening holds a time. */
	outcome.slots = run->job.quorum ? 0 : slots_digest(&fuzzed.job);
}

void fuzz(struct input *input)
{
	const struct weir_job *job = &fuzzed.job.run.job;
	uint64_t packets, slots;
	void *box;

	if (!tap.box) {
		require(!box_setup(&box));
		tap_open(&tap, box);
		fuzzed_job_set_up(&fuzzed, box);
	}
	tap_set_link(&tap, input_below(input, TAP_LINKS));
	fuzzed_job_start(&fuzzed, input, tap.ifindex);
	play(*input, AS_BATCHES);
	packets = outcome.packets;
	slots = outcome.slots;
	play(*input, ONE_BY_ONE);
	require(outcome.slots == slots);
	require(outcome.packets == packets);
	/* Only TC adds jumbo payloads, and in a tree it grows a header where XDP asks for more. */
	if (!weir_is_jumbo(job->payload) && job->shape != WEIR_SHAPE_TREE) {
		play(*input, THROUGH_XDP);
		require(outcome.slots == slots);
	}
	require(fuzzed_job_kept_to_itself(&fuzzed));
}
