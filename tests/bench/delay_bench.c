// SPDX-License-Identifier: MIT
/*
 * Usage: delay_bench LISTEN_ADDR:PORT BOX_ADDR:PORT MICROSECONDS
 * A long path for one worker, for kernels without netem. The worker takes this proxy for its box.
 * The proxy holds each of the worker's packets for that long, and passes results on at once.
 */
#include <err.h>
#include <netinet/udp.h>
#include <poll.h>
#include <stdio.h>

#include "common/address.h"
#include "common/error.h"
#include "common/util.h"
#include "wire.h"

#define HELD 2048

/* What one recvmsg() returned: a packet, or several of segment bytes each that GRO has merged. */
struct batch {
	uint64_t due;
	size_t length;
	int segment;
	char bytes[65536];
};

union control {
	char bytes[CMSG_SPACE(sizeof(int))];
	struct cmsghdr header;
};

/* Opens a socket, and binds or connects it. */
static int open_at(const char *text, bool listening)
{
	struct weir_endpoint endpoint;
	union socket_address address;
	socklen_t length;
	int fd;

	if (endpoint_parse(text, WEIR_PORT, &endpoint, NULL))
		errx(2, "%s", last_error());
	length = endpoint_to_socket(&endpoint, &address);
	fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	if (fd < 0 || setsockopt(fd, SOL_UDP, UDP_GRO, &(int){ 1 }, sizeof(int)) ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ 4 << 20 }, sizeof(int)) ||
	    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ 4 << 20 }, sizeof(int)) ||
	    setsockopt(fd, IPPROTO_IP, IP_MTU_DISCOVER, &(int){ IP_PMTUDISC_DO }, sizeof(int)) ||
	    (listening ? bind(fd, &address.any, length) : connect(fd, &address.any, length)))
		err(EXIT_FAILURE, "cannot use %s", text);
	return fd;
}

/* Returns false if nothing is waiting. sender may be NULL. */
static bool receive(int fd, struct batch *batch, struct sockaddr_in *sender)
{
	struct iovec data = { batch->bytes, sizeof(batch->bytes) };
	union control control = { 0 };
	struct msghdr message = { sender, sizeof(*sender), &data, 1, &control, sizeof(control), 0 };
	ssize_t length = recvmsg(fd, &message, 0);

	batch->length = length;
	memcpy(&batch->segment, CMSG_DATA(&control.header), sizeof(batch->segment));
	return length >= 0;
}

static void transmit(int fd, struct batch *batch, struct sockaddr_in *receiver)
{
	struct iovec data = { batch->bytes, batch->length };
	union control control = { .header = { CMSG_LEN(sizeof(uint16_t)), SOL_UDP, UDP_SEGMENT } };
	struct msghdr message = { receiver, sizeof(*receiver), &data, 1,
				  &control, sizeof(control),   0 };

	memcpy(CMSG_DATA(&control.header), &batch->segment, sizeof(uint16_t));
	sendmsg(fd, &message, 0);
}

int main(int argc, char **argv)
{
	static struct batch held[HELD], result;
	struct pollfd fds[2] = { { .events = POLLIN }, { .events = POLLIN } };
	struct sockaddr_in worker = { 0 };
	size_t first = 0, end = 0;
	uint64_t delay;

	if (argc != 4)
		errx(2, "give an address to listen on, the box's, and a delay in microseconds");
	fds[0].fd = open_at(argv[1], true);
	fds[1].fd = open_at(argv[2], false);
	delay = strtoull(argv[3], NULL, 10) * NS_PER_US;
	puts("ready");
	fflush(stdout);
	for (;;) {
		uint64_t now = now_ns();
		struct timespec wait = to_timespec(MAX(held[first % HELD].due, now) - now);

		ppoll(fds, ARRAY_SIZE(fds), first < end ? &wait : NULL, NULL);
		while (end - first < HELD && receive(fds[0].fd, &held[end % HELD], &worker))
			held[end++ % HELD].due = now_ns() + delay;
		while (first < end && held[first % HELD].due <= now_ns())
			transmit(fds[1].fd, &held[first++ % HELD], NULL);
		while (receive(fds[1].fd, &result, NULL))
			transmit(fds[0].fd, &result, &worker);
	}
}
