// SPDX-License-Identifier: MIT
/*
 * Usage: request_bench
 * Times the whole XDP program on requests and their replies, through BPF_PROG_TEST_RUN, less its
 * time on a packet that is not Weir's. It prints rows for scripts/benchmarks/results.py.
 */
#include <bpf/bpf.h>
#include <err.h>
#include <stdio.h>

#include "support/samples.h"
#include "support/test_service.h"

#define QUEUES	16
#define CLIENTS 128
#define ROUNDS	8

#define BYTES(text) text, sizeof(text) - 1
#define MEMCACHED   "\0\1\0\0\0\1\0\0"
#define TEN_KEYS \
	" key:0001 key:0002 key:0003 key:0004 key:0005 key:0006 key:0007 key:0008 key:0009 key:0010"
#define FIFTY_KEYS TEN_KEYS TEN_KEYS TEN_KEYS TEN_KEYS TEN_KEYS
#define QUESTION   "\3www\7example\3org\0\0\1\0\1"
#define COOKIE                                     \
	"\0\0\x29\4\xd0\0\0\0\0\0\x0c\0\x0a\0\x08" \
	"12345678"

static const struct row {
	const char *name;
	enum weir_protocol protocol;
	const char *payload;
	size_t length;
} rows[] = {
	{ "raw", WEIR_PROTOCOL_RAW, BYTES("id\1payload") },
	{ "get", WEIR_PROTOCOL_MEMCACHED, BYTES(MEMCACHED "get key:0001\r\n") },
	{ "get of 100 keys", WEIR_PROTOCOL_MEMCACHED,
	  BYTES(MEMCACHED "get" FIFTY_KEYS FIFTY_KEYS "\r\n") },
	{ "set", WEIR_PROTOCOL_MEMCACHED, BYTES(MEMCACHED "set key:0001 0 0 5\r\nvalue\r\n") },
	{ "DNS", WEIR_PROTOCOL_DNS, BYTES("id\1\0\0\1\0\0\0\0\0\0" QUESTION) },
	{ "DNS with a cookie", WEIR_PROTOCOL_DNS, BYTES("id\1\0\0\1\0\0\0\0\0\1" QUESTION COOKIE) },
};

static double run_ns(struct test_frame *frame, __u32 verdict)
{
	LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = frame->bytes, .data_size_in = frame->length,
		    .data_out = frame->bytes, .data_size_out = sizeof(frame->bytes), .repeat = 1);

	if (bpf_prog_test_run_opts(fixture.box->program, &run) || run.retval != verdict)
		errx(EXIT_FAILURE, "a packet got the verdict %u", run.retval);
	return run.duration;
}

/* Each request is answered, by an echo, before the next is sent, so that every queue is idle. */
static void time_exchanges(const struct row *row, double *request_ns, double *reply_ns)
{
	static struct test_frame frame, reply;
	struct frame_view view;

	*request_ns = *reply_ns = 0;
	for (unsigned int i = 0; i < ROUNDS * CLIENTS; i++) {
		struct weir_path path = client_path(1 + i % CLIENTS), other = path;
		double passing;

		other.local.port++;
		frame_build(&frame, &other, row->payload, row->length, NULL);
		passing = run_ns(&frame, XDP_PASS);
		frame_build(&frame, &path, row->payload, row->length, NULL);
		*request_ns += (run_ns(&frame, XDP_TX) - passing) / (ROUNDS * CLIENTS);
		if (!frame_view(&frame, &view))
			errx(EXIT_FAILURE, "a request was spoilt");
		path = box_path(AF_INET, TEST_SERVICE_SERVER_HOST, view.path.local.port);
		path.peer.port = view.path.peer.port;
		frame_build(&reply, &path, view.payload, row->length, NULL);
		*reply_ns += (run_ns(&reply, XDP_TX) - passing) / (ROUNDS * CLIENTS);
	}
}

int main(void)
{
	void *state;

	test_service_setup(&state);
	for (const struct row *row = rows; row < rows + ARRAY_SIZE(rows); row++) {
		struct weir_service config =
			raw_service((struct weir_field){ 2, 1 }, (struct weir_field){ 0, 2 });
		double requests[SAMPLES], replies[SAMPLES];

		config.protocol = row->protocol;
		test_service_open(config, AF_INET, QUEUES);
		for (int i = 0; i < SAMPLES; i++)
			time_exchanges(row, &requests[i], &replies[i]);
		printf("{\"request\": \"%s\", \"request_ns\": [%.0f], \"reply_ns\": [%.0f]}\n",
		       row->name, median_of(requests), median_of(replies));
	}
	return test_service_teardown(&state);
}
