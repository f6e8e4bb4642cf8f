// SPDX-License-Identifier: MIT
/*
 * Usage: aggregate_bench REPLAY_OBJECT
 * Times the whole XDP program through BPF_PROG_TEST_RUN, less a program that only passes.
 */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <err.h>
#include <stdio.h>

#include "bench/replay.h"
#include "common/util.h"
#include "control/map.h"
#include "support/rounds.h"
#include "support/samples.h"

#define WINDOW 127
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
static double time_rounds(const struct box *box, struct job_shape shape, enum weir_lanes lanes)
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
	ns = replay_ns(box->program, &frame, (int)packets);
	if (box_counters(box).packets.contributions - before.packets.contributions != packets)
		errx(EXIT_FAILURE, "not every timed packet was added");
	return ns - replay_ns(program_named("only_pass"), &frame, (int)packets);
}

static void report_rounds(const struct box *box, const char *name, enum weir_lanes lanes,
			  unsigned int size, unsigned int payload)
{
	const struct job_shape shape = { .size = size, .payload = payload, .window = WINDOW };
	double samples[SAMPLES], ns;

	for (int i = 0; i < SAMPLES; i++)
		samples[i] = time_rounds(box, shape, lanes);
	ns = median_of(samples);
	printf("%s %u %u %.0f %.1f\n", name, size, payload, ns, payload * 8 / ns);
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

int main(int argc, char **argv)
{
	void *box;

	replay = argc == 2 ? bpf_object__open(argv[1]) : NULL;
	if (!replay || bpf_object__load(replay))
		errx(EXIT_FAILURE, "cannot load the object that the one argument names");
	box_setup(&box);
	puts("PACKET RANKS PAYLOAD NS GBIT_S");
	report_rounds(box, "float32", WEIR_LANES_ADD64, 4, 1408);
	report_rounds(box, "float32", WEIR_LANES_ADD64, 8, 1408);
	report_rounds(box, "float32", WEIR_LANES_ADD64, 32, 1408);
	report_rounds(box, "float32", WEIR_LANES_ADD64, 8, WEIR_MAX_PAYLOAD);
	report_rounds(box, "int32", WEIR_LANES_ADD32, 8, 1408);
	report_stranger(box, "other-tcp", IPPROTO_TCP);
	report_stranger(box, "other-udp", IPPROTO_UDP);
	bpf_object__close(replay);
	return box_teardown(&box);
}
