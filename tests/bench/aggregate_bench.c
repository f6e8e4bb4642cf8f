// SPDX-License-Identifier: MIT
/*
 * Usage: aggregate_bench REPLAY_OBJECT [ceilings]
 * Times the whole XDP program through BPF_PROG_TEST_RUN, less a program that only passes. With
 * "ceilings", times it beside programs that each do one part of its work.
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
 * The mean over all ranks' packets, with the one that completes a round and becomes its result.
 * Payloads are zeros, so that a result leaves the frame fit for the next start.
 */
static double time_rounds(const struct box *box, int program, struct job_shape shape,
			  enum weir_lanes lanes)
{
	const unsigned int packets = ROUNDS * shape.window * shape.size;
	struct weir_counters before = box_counters(box);
	struct test_frame frame;
	struct team team;
	double ns;

	team_start(&team, box, shape);
	for (unsigned int i = 0; i < packets; i++) {
		struct packet packet =
			team_packet(&team, i / shape.window % shape.size, WEIR_KIND_DATA);

		packet.length = shape.payload;
		packet.hdr.slot = DATA_SLOT + i % shape.window;
		packet.hdr.seq = i / shape.window / shape.size;
		packet.hdr.lanes = lanes;
		packet_frame(&frame, &packet, NULL);
		set("starts", i, frame.bytes);
	}
	ns = replay_ns(program, &frame, (int)packets);
	if (program == box->program &&
	    box_counters(box).packets.contributions - before.packets.contributions != packets)
		errx(EXIT_FAILURE, "not every timed packet was added");
	return ns - replay_ns(program_named("only_pass"), &frame, (int)packets);
}

static void print_row(const char *name, struct job_shape shape, double samples[SAMPLES])
{
	double ns = median_of(samples);

	printf("%s %u %u %.0f %.1f\n", name, shape.size, shape.payload, ns, shape.payload * 8 / ns);
}

static void report_rounds(const struct box *box, const char *name, enum weir_lanes lanes,
			  unsigned int size, unsigned int payload)
{
	const struct job_shape shape = { .size = size,
					 .payload = payload,
					 .window = REPLAY_WINDOW };
	double samples[SAMPLES];

	for (int i = 0; i < SAMPLES; i++)
		samples[i] = time_rounds(box, box->program, shape, lanes);
	print_row(name, shape, samples);
}

static void report_stranger(const struct box *box, const char *name, __u8 protocol)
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
	printf("%s - - %.0f -\n", name, median_of(samples));
}

static void report_costs(const struct box *box)
{
	puts("PACKET RANKS PAYLOAD NS GBIT_S");
	report_rounds(box, "float32", WEIR_LANES_ADD64, 4, REPLAY_PAYLOAD);
	report_rounds(box, "float32", WEIR_LANES_ADD64, 8, REPLAY_PAYLOAD);
	report_rounds(box, "float32", WEIR_LANES_ADD64, 32, REPLAY_PAYLOAD);
	report_rounds(box, "float32", WEIR_LANES_ADD64, 8, WEIR_MAX_PAYLOAD);
	report_rounds(box, "int32", WEIR_LANES_ADD32, 8, REPLAY_PAYLOAD);
	report_stranger(box, "other-tcp", IPPROTO_TCP);
	report_stranger(box, "other-udp", IPPROTO_UDP);
}

/* The programs take turns, since the machine's speed drifts. */
static void report_ceilings(const struct box *box)
{
	static const char *const names[] = { "weir", "only_add", "only_check", "only_sum" };
	const struct job_shape shape = { .size = 8,
					 .payload = REPLAY_PAYLOAD,
					 .window = REPLAY_WINDOW };
	double samples[ARRAY_SIZE(names)][SAMPLES];

	for (int i = 0; i < SAMPLES; i++)
		for (size_t n = 0; n < ARRAY_SIZE(names); n++)
			samples[n][i] = time_rounds(box, n ? program_named(names[n]) : box->program,
						    shape, WEIR_LANES_ADD64);
	puts("PROGRAM RANKS PAYLOAD NS GBIT_S");
	for (size_t n = 0; n < ARRAY_SIZE(names); n++)
		print_row(names[n], shape, samples[n]);
}

int main(int argc, char **argv)
{
	void *box;

	replay = argc > 1 ? bpf_object__open(argv[1]) : NULL;
	if (!replay || bpf_object__load(replay))
		errx(EXIT_FAILURE, "cannot load the object that the first argument names");
	box_setup(&box);
	if (argc > 2)
		report_ceilings(box);
	else
		report_costs(box);
	bpf_object__close(replay);
	return box_teardown(&box);
}
