// SPDX-License-Identifier: MIT
/* Who may speak on the aggregation port, and the packets that are not contributions. */
#include "common/ranks.h"
#include "join.h"
#include "support/rounds.h"

#define LENGTH 128

#define HEADER(field) offsetof(struct packet, hdr.field), sizeof(((struct weir_hdr *)0)->field)
#define FLIP(field)   offsetof(struct packet, field), 0

static struct test_job job;

TEST(wrong_fields_change_no_slot)
{
	/* A row sets a header field, or flips bits in one byte of the packet or its path. */
	static const struct {
		const char *name;
		size_t offset, size;
		uint64_t value;
		uint64_t reason;
	} rows[] = {
		{ "magic", HEADER(prefix.magic), 0x5752, REASON(malformed) },
		{ "version 0", HEADER(prefix.version), 0, REASON(wire_version) },
		{ "a later version", HEADER(prefix.version), WEIR_WIRE_VERSION + 1,
		  REASON(wire_version) },
		{ "kind 0", HEADER(prefix.kind), 0, REASON(malformed) },
		{ "a result", HEADER(prefix.kind), WEIR_KIND_RESULT, REASON(bad_token) },
		{ "a status", HEADER(prefix.kind), WEIR_KIND_STATUS, REASON(bad_token) },
		{ "an echo", HEADER(prefix.kind), WEIR_KIND_ECHO, EVENT(signals) },
		{ "lanes", HEADER(lanes), WEIR_LANES_COUNT, REASON(malformed) },
		{ "rank 64", HEADER(seat), WEIR_MAX_RANKS, REASON(malformed) },
		{ "another's rank", HEADER(seat), 0, REASON(bad_token) },
		{ "nobody's rank", HEADER(seat), 2, REASON(bad_token) },
		{ "no token", HEADER(token), 0, REASON(bad_token) },
		{ "the token's low bit", FLIP(hdr.token), 1, REASON(bad_token) },
		{ "the token's high bit", 7 + FLIP(hdr.token), 0x80, REASON(bad_token) },
		{ "epoch", FLIP(hdr.epoch), 1, REASON(bad_token) },
		{ "an unused job", HEADER(job), WEIR_MAX_JOBS - 1, REASON(bad_token) },
		{ "a job past the last", HEADER(job), WEIR_MAX_JOBS, REASON(bad_token) },
		{ "job 65535", HEADER(job), UINT16_MAX, REASON(bad_token) },
		{ "source port", FLIP(path.peer.port), 1, REASON(wrong_source) },
		{ "source address", FLIP(path.peer.addr.bytes[15]), 0x80, REASON(wrong_source) },
		{ "data in the opening slot", HEADER(slot), WEIR_OPENING_SLOT, REASON(bad_slot) },
		{ "an opening in a data slot", HEADER(prefix.kind), WEIR_KIND_OPEN,
		  REASON(bad_slot) },
		{ "slot 65535", HEADER(slot), UINT16_MAX, REASON(bad_slot) },
	};
	struct packet packet;

	test_job_start(&job, *state, (struct job_shape){ .size = 2 });
	expect_added(&job, rank_data(&job, 0, 0, LENGTH));
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		__u8 *field = (__u8 *)&packet + rows[i].offset;

		begin_row("%s", rows[i].name);
		packet = rank_data(&job, 1, 0, LENGTH);
		if (rows[i].size)
			memcpy(field, &rows[i].value, rows[i].size);
		else
			*field ^= rows[i].value;
		expect_dropped(&job, packet, rows[i].reason);
	}

	begin_row("the next job's first slot");
	packet = rank_packet(&job, 1, WEIR_KIND_DATA);
	packet.hdr.slot = job.run.job.slots;
	expect_dropped(&job, packet, REASON(bad_slot));

	begin_row("the token that results carry");
	packet = rank_data(&job, 1, 0, LENGTH);
	packet.hdr.token = job.run.job.result_token;
	expect_dropped(&job, packet, REASON(bad_token));

	begin_row("an unused job's zeros");
	packet.hdr = (struct weir_hdr){ .prefix = packet.hdr.prefix, .job = WEIR_MAX_JOBS - 1 };
	expect_dropped(&job, packet, REASON(bad_token));

	begin_row("unchanged");
	expect_result(&job, rank_data(&job, 1, 0, LENGTH));
}

TEST(damage_anywhere_fails_the_check)
{
	const size_t whole = WEIR_LINE + WEIR_XDP_PAYLOAD;
	struct test_frame frame;
	struct packet packet;
	uint64_t slots;

	test_job_start(&job, *state, (struct job_shape){ .size = 1 });
	slots = slots_digest(&job);
	packet = rank_data(&job, 0, 0, WEIR_XDP_PAYLOAD);
	/* Every byte of the header after its prefix, and then one of every word. */
	for (size_t at = sizeof(struct weir_prefix); at < whole; at += at < WEIR_LINE - 1 ? 1 : 8) {
		begin_row("byte %zu", at);
		packet_frame(&frame, &packet, NULL);
		frame.bytes[frame.length - whole + at] ^= 1 << at / 8 % 8;
		expect_run(job.box, &frame, XDP_DROP, REASON(bad_check));
	}
	expect(slots_digest(&job) == slots);
}

TEST(only_whole_lines_are_taken)
{
	const size_t lengths[] = { 0,
				   3,
				   WEIR_LINE - 1,
				   WEIR_LINE + 1,
				   WEIR_LINE + 8,
				   WEIR_LINE + WEIR_XDP_PAYLOAD - 1,
				   2 * WEIR_LINE + WEIR_XDP_PAYLOAD,
				   140 * WEIR_LINE };
	static __u8 bytes[FRAME_MAX];
	struct test_frame frame;
	struct packet packet;
	uint64_t slots;

	test_job_start(&job, *state, (struct job_shape){ .size = 1 });
	slots = slots_digest(&job);
	packet = rank_data(&job, 0, 0, LENGTH);
	packet_seal(&packet.hdr, WEIR_LINE + LENGTH);
	memcpy(bytes, &packet, WEIR_LINE + LENGTH);
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		begin_row("%zu bytes", lengths[i]);
		frame_build(&frame, &packet.path, bytes, lengths[i], NULL);
		expect_run(job.box, &frame, XDP_DROP, REASON(malformed));
	}

	begin_row("a line short");
	frame_build(&frame, &packet.path, bytes, LENGTH, NULL);
	expect_run(job.box, &frame, XDP_DROP, REASON(bad_check));

	begin_row("a line of padding");
	frame_build(&frame, &packet.path, bytes, LENGTH, NULL);
	memcpy(frame.bytes + frame.length, bytes + LENGTH, WEIR_LINE);
	frame.length += WEIR_LINE;
	expect_run(job.box, &frame, XDP_DROP, REASON(malformed));
	expect(slots_digest(&job) == slots);
}

/* The controller must see a join of any version, to tell the worker of the difference. */
TEST(joins_reach_the_controller)
{
	struct test_frame frame;

	test_job_start(&job, *state, (struct job_shape){ .size = 1 });
	for (int version = WEIR_WIRE_VERSION; version <= WEIR_WIRE_VERSION + 1; version++) {
		const struct weir_join join = { .prefix = { WEIR_MAGIC, version, WEIR_KIND_JOIN } };
		const struct weir_path path = box_path(AF_INET, 99, WEIR_PORT);

		begin_row("version %d", version);
		frame_build(&frame, &path, &join, sizeof(join), NULL);
		expect_run(job.box, &frame, XDP_PASS, EVENT(joins));
	}
}

static struct packet poll_of(unsigned int rank, __u32 seq)
{
	struct packet poll = rank_packet(&job, rank, WEIR_KIND_POLL);

	poll.hdr.seq = seq;
	poll.hdr.tag = 42;
	/* None of this may come back. */
	poll.hdr.flags = (__u8)~WEIR_FLAG_LOST_BOX; /* which a box below may have added */
	memset(&poll.hdr.meta, 0xff, sizeof(poll.hdr.meta));
	return poll;
}

static void expect_status(unsigned int rank, __u32 seq, __u8 flags, struct weir_status wanted)
{
	struct weir_hdr hdr =
		expect_answer(&job, poll_of(rank, seq), WEIR_KIND_STATUS, EVENT(signals)).hdr;

	expect(hdr.tag == 42 && hdr.flags == flags);
	expect(hdr.meta.status.missing == wanted.missing);
	expect(hdr.meta.status.left == wanted.left);
	expect(hdr.meta.status.aborted == wanted.aborted);
	expect(hdr.meta.status.dead == wanted.dead);
}

TEST(a_poll_says_who_is_missing)
{
	uint64_t missing = all_ranks(WEIR_MAX_RANKS);

	test_job_start(&job, *state, (struct job_shape){ .size = WEIR_MAX_RANKS });
	for (unsigned int rank = 0; rank < WEIR_MAX_RANKS; rank++) {
		begin_row("before rank %u", rank);
		expect_status(rank, 0, 0, (struct weir_status){ .missing = missing });
		missing &= ~RANK_BIT(rank);
		if (missing)
			expect_added(&job, rank_data(&job, rank, 0, LENGTH));
		else
			expect_result(&job, rank_data(&job, rank, 0, LENGTH));
	}
	begin_row("after the round");
	expect_status(5, 0, WEIR_FLAG_READY, (struct weir_status){ 0 });
	expect_status(5, 1, 0, (struct weir_status){ .missing = all_ranks(WEIR_MAX_RANKS) });
	expect_dropped(&job, poll_of(5, 2), REASON(stale_round));
	expect_dropped(&job, poll_of(5, UINT32_MAX), REASON(stale_round));
}

TEST(a_poll_says_who_is_gone)
{
	struct weir_status status = { .missing = all_ranks(WEIR_MAX_RANKS) };

	test_job_start(&job, *state, (struct job_shape){ .size = WEIR_MAX_RANKS });
	begin_row("a leave, and its repeat");
	for (int i = 0; i < 2; i++)
		expect_answer(&job, rank_packet(&job, 63, WEIR_KIND_LEAVE), WEIR_KIND_ECHO,
			      EVENT(signals));
	status.left = RANK_BIT(63);
	expect_status(0, 0, 0, status);

	begin_row("an abort");
	expect_dropped(&job, rank_packet(&job, 32, WEIR_KIND_ABORT), EVENT(signals));
	status.aborted = RANK_BIT(32);
	expect_status(0, 0, 0, status);

	begin_row("a death");
	job.run.members[1].dead = true;
	assert_ok(run_save_member(&job.run, 1));
	status.dead = RANK_BIT(1);
	expect_status(0, 0, 0, status);

	begin_row("the next run");
	test_job_start(&job, *state, (struct job_shape){ .size = WEIR_MAX_RANKS });
	expect_status(0, 0, 0, (struct weir_status){ .missing = status.missing });
}

TEST(a_heartbeat_renews_only_its_sender)
{
	test_job_start(&job, *state, (struct job_shape){ .name = "hearts", .size = 2 });
	begin_row("a heartbeat");
	expect_dropped(&job, rank_packet(&job, 1, WEIR_KIND_HEARTBEAT), EVENT(signals));
	assert_ok(run_load(&job.run, &job.box->state, job.run.index));
	expect(!job.run.presence[0].heard_ns && job.run.presence[1].heard_ns);
	expect_status(0, 0, 0, (struct weir_status){ .missing = all_ranks(2) });
}

TEST(an_unknown_sender_is_told_so_only_if_it_waits)
{
	static const struct {
		enum weir_kind kind;
		bool answered;
	} rows[] = {
		{ WEIR_KIND_POLL, true },   { WEIR_KIND_LEAVE, true },
		{ WEIR_KIND_OPEN, false },  { WEIR_KIND_PROBE, false },
		{ WEIR_KIND_ABORT, false }, { WEIR_KIND_HEARTBEAT, false },
	};

	test_job_start(&job, *state, (struct job_shape){ .size = 2 });
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct packet packet = rank_packet(&job, 1, rows[i].kind);

		begin_row("kind %d", rows[i].kind);
		packet.path = box_path(AF_INET, 99, WEIR_PORT);
		expect_dropped(&job, packet, REASON(wrong_source));
		packet.hdr.token ^= 1;
		if (!rows[i].answered) {
			expect_dropped(&job, packet, REASON(bad_token));
			continue;
		}
		packet = expect_answer(&job, packet, WEIR_KIND_STATUS, REASON(bad_token));
		expect(packet.hdr.flags == WEIR_FLAG_UNKNOWN && !packet.hdr.meta.status.missing);
	}
	begin_row("nobody has left or aborted");
	expect_status(0, 0, 0, (struct weir_status){ .missing = all_ranks(2) });
}

TEST(probes_come_back_whole_or_not_at_all)
{
	struct packet probe, echo;
	struct test_frame frame;

	test_job_start(&job, *state, (struct job_shape){ .size = 2 });
	probe = rank_data(&job, 1, 9, WEIR_XDP_PAYLOAD);
	probe.hdr.prefix.kind = WEIR_KIND_PROBE;
	probe.hdr.tag = 7;
	begin_row("the largest probe");
	echo = expect_answer(&job, probe, WEIR_KIND_ECHO, EVENT(signals));
	expect(echo.hdr.tag == 7 && !memcmp(echo.payload, probe.payload, probe.length));

	begin_row("one with no token, from anywhere");
	echo = probe;
	echo.hdr.token = 0;
	echo.path = box_path(AF_INET, 99, WEIR_PORT);
	echo = expect_answer(&job, echo, WEIR_KIND_ECHO, EVENT(signals));
	expect(!echo.hdr.token && echo.length == probe.length);

	/* A probe that fails is how a worker learns its path, so it is no drop. */
	begin_row("a damaged probe");
	packet_frame(&frame, &probe, NULL);
	frame.bytes[frame.length - 1] ^= 1;
	expect_run(job.box, &frame, XDP_DROP, EVENT(signals));
	begin_row("too large a probe");
	probe.length += WEIR_LINE;
	expect_dropped(&job, probe, EVENT(signals));
}

TEST_MAIN(.before_all = box_setup, .after_all = box_teardown)
