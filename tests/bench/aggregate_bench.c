// SPDX-License-Identifier: MIT
/*
 * Usage: aggregate_bench REPLAY_OBJECT
 * Times the whole XDP program on allreduce packets and on other traffic, through BPF_PROG_TEST_RUN,
 * less the time of a program that only passes. For comparison, it also times the programs of
 * replay.bpf.c that each do one part of the work. It prints rows for scripts/benchmarks/results.py.
 */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <err.h>
#include <stdio.h>

#include "bench/replay.h"
#include "common/util.h"
#include "control/state/map.h"
#include "support/rounds.h"
#include "support/samples.h"

#define ROUNDS 16

static const struct row {
	const char *name;
	const char *program; /* in replay.bpf.c, or NULL for Weir's own */
	enum weir_lanes lanes;
	unsigned int ranks, payload;
} rows[] = {
	{ "float32", NULL, WEIR_LANES_ADD64, 4, REPLAY_PAYLOAD },
	{ "float32", NULL, WEIR_LANES_ADD64, 8, REPLAY_PAYLOAD },
	{ "float32", NULL, WEIR_LANES_ADD64, 32, REPLAY_PAYLOAD },
	{ "float32", NULL, WEIR_LANES_ADD64, 8, WEIR_XDP_PAYLOAD },
	{ "int32", NULL, WEIR_LANES_ADD32, 8, REPLAY_PAYLOAD },
	{ "Only the locked add", "only_add", WEIR_LANES_ADD64, 8, REPLAY_PAYLOAD },
	{ "Only the integrity check", "only_check", WEIR_LANES_ADD64, 8, REPLAY_PAYLOAD },
	{ "Only a plain sum", "only_sum", WEIR_LANES_ADD64, 8, REPLAY_PAYLOAD },
};

static struct bpf_object *replay;

static int program_named(const char *name)
{
	return bpf_program__fd(bpf_object__find_program_by_name(replay, name));
}

static void set(const char *map, __u32 index, const void *value)
{
	if (map_set(bpf_object__find_map_fd_by_name(replay, map), index, value))
		errx(EXIT_FAILURE, "%s", last_error());
}

static double run_ns(int program, const struct test_frame *frame, int repeat)
{
	LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = frame->bytes, .data_size_in = frame->length,
		    .repeat = repeat);

	if (bpf_prog_test_run_opts(program, &run) || run.retval == XDP_ABORTED)
		errx(EXIT_FAILURE, "a test run failed");
	return run.duration;
}

static double replay_ns(int program, const struct test_frame *frame, int packets)
{
	set("position", 0, &(__u32){ 0 });
	set("target", 0, &program);
	return run_ns(program_named("replay"), frame, packets);
}

/*
 * Returns the mean time of all ranks' packets, including the one that completes a round and becomes
 * its result. A replay replaces only the frame's headers, so the payloads are zeros: their sum then
 * leaves the frame with the payload that the next headers' integrity check expects.
 */
static double time_rounds(const struct box *box, const struct row *row)
{
	const struct job_shape shape = { .size = row->ranks,
					 .payload = row->payload,
					 .window = REPLAY_WINDOW };
	const int program = row->program ? program_named(row->program) : box->program;
	const unsigned int packets = ROUNDS * shape.window * shape.size;
	struct weir_counters before = box_counters(box);
	struct test_frame frame;
	struct test_job job;
	double ns;

	test_job_start(&job, box, shape);
	for (unsigned int i = 0; i < packets; i++) {
		struct packet packet =
			rank_packet(&job, i / shape.window % shape.size, WEIR_KIND_DATA);

		packet.length = shape.payload;
		packet.hdr.slot = DATA_SLOT + i % shape.window;
		packet.hdr.seq = i / shape.window / shape.size;
		packet.hdr.lanes = row->lanes;
		packet_frame(&frame, &packet, NULL);
		set("headers", i, frame.bytes);
	}
	ns = replay_ns(program, &frame, (int)packets);
	if (!row->program &&
	    box_counters(box).packets.contributions - before.packets.contributions != packets)
		errx(EXIT_FAILURE, "not every timed packet was added");
	return ns - replay_ns(program_named("only_pass"), &frame, (int)packets);
}

/* The rows take turns, since the machine's speed drifts. */
static void report_rounds(const struct box *box)
{
	double samples[ARRAY_SIZE(rows)][SAMPLES];

	for (int i = 0; i < SAMPLES; i++)
		for (size_t n = 0; n < ARRAY_SIZE(rows); n++)
			samples[n][i] = time_rounds(box, &rows[n]);
	for (size_t n = 0; n < ARRAY_SIZE(rows); n++)
		printf("{\"packet\": \"%s\", \"ranks\": %u, \"payload\": %u, \"ns\": [%.0f]}\n",
		       rows[n].name, rows[n].ranks, rows[n].payload, median_of(samples[n]));
}

static void report_other_traffic(const struct box *box, const char *name, __u8 protocol)
{
	const size_t protocol_at = 14 + 9;
	struct weir_path path = box_path(AF_INET, 1, 443);
	double samples[SAMPLES];
	struct test_frame frame;

	frame_build(&frame, &path, (char[WEIR_LINE]){ 0 }, WEIR_LINE, NULL);
	frame.bytes[protocol_at] = protocol;
	for (int i = 0; i < SAMPLES; i++)
		samples[i] = run_ns(box->program, &frame, REPLAY_PACKETS) -
			     run_ns(program_named("only_pass"), &frame, REPLAY_PACKETS);
	printf("{\"packet\": \"%s\", \"ns\": [%.0f]}\n", name, median_of(samples));
}

int main(int argc, char **argv)
{
	void *box;

	replay = argc == 2 ? bpf_object__open(argv[1]) : NULL;
	if (!replay || bpf_object__load(replay))
		errx(EXIT_FAILURE, "cannot load the object that the one argument names");
	box_setup(&box);
	report_rounds(box);
	report_other_traffic(box, "TCP that is not Weir's", IPPROTO_TCP);
	report_other_traffic(box, "UDP that is not Weir's", IPPROTO_UDP);
	bpf_object__close(replay);
	return box_teardown(&box);
}
