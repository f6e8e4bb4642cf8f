// SPDX-License-Identifier: MIT
/*
 * Usage: bare_bench reflect|drop BOX_ADDR BYTES CALLS START
 * A worker that only moves packets: libweir's socket and sizes, and no conversion, check or loss
 * recovery. With "reflect" the box sends each packet back, and with "drop" just enough of them to
 * move the window. It starts at START, in seconds since 1970, and prints when it began and ended.
 */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include "bench/bare.h"
#include "common/error.h"
#include "common/util.h"
#include "lib/udp/udp_socket.h"
#include "wire.h"

#define WINDOW	   127
#define TIMEOUT_NS (10 * NS_PER_S)

struct stream {
	struct udp_socket link;
	char *packets; /* the vector, as it goes out */
	size_t count, length;
	size_t stride; /* one packet in so many comes back */
	size_t sent, answered;
};

static void lay_out(struct stream *stream, size_t bytes, bool reflect)
{
	const size_t payload = udp_socket_max_payload(&stream->link);

	stream->length = sizeof(struct weir_hdr) + payload;
	stream->stride = reflect ? 1 : WINDOW / 2;
	stream->count = howmany(bytes, payload);
	stream->packets = calloc(stream->count, stream->length);
	if (!stream->packets)
		err(EXIT_FAILURE, "cannot allocate %zu bytes", bytes);
	/* Memory never written is all the kernel's one page of zeros, which stays in the cache. */
	explicit_bzero(stream->packets, stream->count * stream->length);
}

/* The last packet always comes back, so that the time covers them all. */
static void send_window(struct stream *stream, size_t total)
{
	const size_t end = MIN(stream->answered + WINDOW, total);
	struct iovec batch[WINDOW];
	size_t count = 0;

	for (; stream->sent < end; stream->sent++) {
		char *packet = stream->packets + stream->sent % stream->count * stream->length;
		bool wanted = (stream->sent + 1) % stream->stride == 0 || stream->sent + 1 == total;

		memcpy(packet, &(__u16){ wanted ? BARE_SEND_BACK : 0 }, sizeof(__u16));
		batch[count++] = (struct iovec){ packet, stream->length };
	}
	if (count)
		udp_socket_send(&stream->link, batch, count);
}

static void note_answer(void *context, void *packet, size_t length)
{
	struct stream *stream = context;

	(void)packet;
	if (length != stream->length)
		errx(EXIT_FAILURE, "%zu bytes came back, not %zu", length, stream->length);
	stream->answered += stream->stride;
}

static void run(struct stream *stream, size_t total)
{
	while (stream->answered < total) {
		const uint64_t deadline = now_ns() + TIMEOUT_NS;

		send_window(stream, total);
		while (!udp_socket_receive(&stream->link, note_answer, stream)) {
			if (now_ns() > deadline)
				errx(EXIT_FAILURE,
				     "packets were lost, and nothing here repeats them");
			udp_socket_wait(&stream->link, -1, deadline);
		}
	}
}

int main(int argc, char **argv)
{
	struct stream stream = { 0 };
	struct weir_endpoint box;
	struct timespec start;
	uint64_t began;

	if (argc != 6)
		errx(2,
		     "give reflect or drop, the box's address, bytes, calls and a time to start");
	if (endpoint_parse(argv[2], WEIR_PORT, &box, NULL) || udp_socket_open(&stream.link, &box))
		errx(EXIT_FAILURE, "%s", last_error());
	stream.link.segments = UDP_SOCKET_BATCH;
	lay_out(&stream, strtoul(argv[3], NULL, 10), strcmp(argv[1], "reflect") == 0);

	start = to_timespec((uint64_t)(strtod(argv[5], NULL) * NS_PER_S));
	clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &start, NULL);
	began = now_ns();
	run(&stream, stream.count * strtoul(argv[4], NULL, 10));
	printf("{\"began_us\": %llu, \"ended_us\": %llu}\n", began / NS_PER_US,
	       now_ns() / NS_PER_US);
	free(stream.packets);
	udp_socket_close(&stream.link);
	return EXIT_SUCCESS;
}
