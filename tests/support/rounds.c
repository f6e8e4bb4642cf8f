// SPDX-License-Identifier: MIT
#include "support/rounds.h"

#include "control/state/map.h"
#include "support/vectors.h"

void test_job_start(struct test_job *job, const struct box *box, struct job_shape shape)
{
	shape.name = shape.name ?: "team";
	shape.payload = shape.payload ?: WEIR_XDP_PAYLOAD;
	shape.window = shape.window ?: TEST_JOB_WINDOW;
	job->box = box;
	box_start_job(box, &shape, &job->run);
}

struct packet rank_packet(const struct test_job *job, unsigned int rank, enum weir_kind kind)
{
	struct session session = box_session(&job->run, rank);
	struct packet packet = { .path = job->run.members[rank].path };

	packet_init(&packet.hdr, &session, kind);
	packet.hdr.slot = kind == WEIR_KIND_OPEN ? WEIR_OPENING_SLOT : DATA_SLOT;
	return packet;
}

struct packet rank_data(const struct test_job *job, unsigned int rank, __u32 seq, size_t length)
{
	struct packet packet = rank_packet(job, rank, WEIR_KIND_DATA);

	packet.hdr.seq = seq;
	packet.length = length;
	fill_bytes(packet.payload, length, (uint64_t)seq * WEIR_MAX_RANKS + rank);
	return packet;
}

void packet_frame(struct test_frame *frame, struct packet *packet, const struct frame_style *style)
{
	size_t length = sizeof(packet->hdr) + packet->length;

	packet_seal(&packet->hdr, length);
	frame_build(frame, &packet->path, packet, length, style);
}

struct packet packet_in(const struct test_frame *frame, size_t length)
{
	struct packet packet = { .length = length };
	size_t whole = sizeof(packet.hdr) + length;
	__u32 claimed;

	memcpy(&packet, frame->bytes + frame->length - whole, whole);
	claimed = packet.hdr.check;
	packet_seal(&packet.hdr, whole);
	expect(packet.hdr.check == claimed);
	return packet;
}

struct test_frame expect_verdict(const struct test_job *job, struct packet packet, int verdict,
				 uint64_t moved)
{
	struct test_frame frame;

	packet_frame(&frame, &packet, NULL);
	expect_run(job->box, &frame, verdict, moved);
	return frame;
}

static struct packet exchange(const struct test_job *job, struct packet *packet,
			      enum weir_kind kind, int verdict, uint64_t moved)
{
	__u64 token = kind == WEIR_KIND_RESULT ? job->run.job.result_token : packet->hdr.token;
	const struct test_frame frame = expect_verdict(job, *packet, verdict, moved);
	struct packet back;

	if (verdict == XDP_TX)
		expect_addressed(&frame, &packet->path, CHECKSUM_VALID);
	back = packet_in(&frame, packet->length);
	expect(back.hdr.prefix.kind == kind && back.hdr.token == token);
	expect(back.hdr.epoch == packet->hdr.epoch && back.hdr.job == packet->hdr.job);
	/* By this flag a member tells a lost result from one that was merely slow. */
	expect(kind != WEIR_KIND_RESULT ||
	       !!(back.hdr.flags & WEIR_FLAG_READY) == (verdict == XDP_TX));
	expect(back.hdr.slot == packet->hdr.slot && back.hdr.seq == packet->hdr.seq);
	return back;
}

void expect_added(const struct test_job *job, struct packet packet)
{
	expect_verdict(job, packet, XDP_DROP, EVENT(contributions));
}

struct packet expect_result(const struct test_job *job, struct packet packet)
{
	return exchange(job, &packet, WEIR_KIND_RESULT, XDP_REDIRECT,
			EVENT(contributions) | EVENT(results));
}

struct packet expect_answer(const struct test_job *job, struct packet packet, enum weir_kind kind,
			    uint64_t moved)
{
	uint64_t slots = slots_digest(job);
	struct packet back = exchange(job, &packet, kind, XDP_TX, moved);

	expect(slots_digest(job) == slots);
	return back;
}

struct packet expect_retry(const struct test_job *job, struct packet packet)
{
	return expect_answer(job, packet, WEIR_KIND_RESULT, EVENT(retries));
}

void expect_dropped(const struct test_job *job, struct packet packet, uint64_t moved)
{
	uint64_t slots = slots_digest(job);

	expect_verdict(job, packet, XDP_DROP, moved);
	expect(slots_digest(job) == slots);
}

uint64_t slots_digest(const struct test_job *job)
{
	const struct weir_job *record = &job->run.job;
	struct weir_slot copy;
	uint64_t digest = 0;

	for (__u32 i = 0; i <= record->held_slots; i++) {
		assert_ok(map_get_locked(job->box->state.slots, weir_slot_index(record, i), &copy));
		digest = vectors_mix(digest) ^ vectors_hash(&copy, sizeof(copy));
	}
	return digest;
}
