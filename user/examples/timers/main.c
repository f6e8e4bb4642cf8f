// SPDX-License-Identifier: MIT
/* weir-timers: many one-core servers, emulated by one thread that waits where they would work. */
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "examples/arguments.h"
#include "queue.h"

#define MAX_QUEUES    1024
#define RECEIVE_BYTES (1 << 20)
#define BATCH	      32
/* A signal that comes just before the wait is noticed after this long. */
#define LONGEST_WAIT_NS (NS_PER_S / 10)

struct options {
	struct weir_endpoint first;
	long queues, slow;
	struct behaviour behaviour;
};

static volatile sig_atomic_t stopping;

static void print_help(void)
{
	printf("Usage: weir-timers [--took] [--slow N] [--no-bounce] ADDR:PORT[-PORT]\n"
	       "\n"
	       "Emulates a one-core server of the weir protocol on each UDP port, for 'weir bench rpc'.\n"
	       "A request's payload is a big-endian time in ns, of 8 bytes. Its queue waits that long,\n"
	       "using no CPU, and replies. A busy queue declines clones.\n"
	       "\n"
	       "  --took       put the time taken in replies, which an unmodified server would not\n"
	       "  --slow N     run the first N queues at half speed\n"
	       "  --no-bounce  keep waiting requests when a queue moves to a cheaper group\n"
	       "  --help       show this text\n"
	       "\n"
	       "It prints 'ready' once it listens, and its counts on SIGINT or SIGTERM.\n");
}

static void parse_ports(const char *text, struct options *options)
{
	unsigned int last_port;

	options->first = endpoint_argument(text, &last_port);
	options->queues = last_port - options->first.port + 1;
	if (options->queues > MAX_QUEUES)
		errx(EXIT_USAGE, "'%s' has more than %d ports", text, MAX_QUEUES);
}

static struct options parse_options(int argc, char **argv)
{
	static const struct option flags[] = {
		{ "help", no_argument, NULL, 'h' },
		{ "no-bounce", no_argument, NULL, 'n' },
		{ "slow", required_argument, NULL, 's' },
		{ "took", no_argument, NULL, 't' },
		{ 0 },
	};
	struct options options = { .behaviour.bounces = true };
	int flag;

	while ((flag = getopt_long(argc, argv, "h", flags, NULL)) != -1) {
		switch (flag) {
		case 'h':
			print_help();
			exit(EXIT_SUCCESS);
		case 'n':
			options.behaviour.bounces = false;
			break;
		case 's':
			options.slow = number_argument("--slow", optarg, 0, MAX_QUEUES);
			break;
		case 't':
			options.behaviour.tells_time = true;
			break;
		default:
			errx(EXIT_USAGE, "see --help");
		}
	}
	if (optind != argc - 1)
		errx(EXIT_USAGE, "give one ADDR:PORT[-PORT] to listen on; see --help");
	parse_ports(argv[optind], &options);
	if (options.slow > options.queues)
		errx(EXIT_USAGE, "--slow is above the number of ports");
	return options;
}

static int listen_on(struct weir_endpoint endpoint)
{
	union socket_address address;
	socklen_t length = endpoint_to_socket(&endpoint, &address);
	int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	const int on = 1, bytes = RECEIVE_BYTES;

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof(on)) ||
	    bind(fd, &address.any, length))
		err(EXIT_FAILURE, "cannot listen on UDP %s", endpoint_text(&endpoint).text);
	/* Requests pile up while this thread is off its CPU. Only root may pass rmem_max. */
	if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &bytes, sizeof(bytes)))
		setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, sizeof(bytes));
	return fd;
}

/* Returns an epoll descriptor that watches them all. */
static int open_queues(struct queue *queues, const struct options *options, struct counts *counts)
{
	int epoll = epoll_create1(0);
	struct rlimit files;

	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	for (long i = 0; i < options->queues; i++) {
		struct epoll_event event = { .events = EPOLLIN, .data.ptr = &queues[i] };

		queues[i] = (struct queue){
			.socket = listen_on((struct weir_endpoint){ options->first.addr,
								    options->first.port + i }),
			.behaviour = options->behaviour,
			.counts = counts,
			.ring = calloc(QUEUE_DEPTH, sizeof(struct job)),
		};
		queues[i].behaviour.slowdown = i < options->slow ? 2 : 1;
		if (!queues[i].ring || epoll_ctl(epoll, EPOLL_CTL_ADD, queues[i].socket, &event))
			err(EXIT_FAILURE, "cannot set up %ld queues", options->queues);
	}
	return epoll;
}

static void receive_until(int epoll, uint64_t until_ns)
{
	uint64_t now = now_ns();
	const struct timespec timeout = { 0, until_ns > now ? (long)(until_ns - now) : 0 };
	struct epoll_event events[BATCH];
	int ready = epoll_pwait2(epoll, events, BATCH, &timeout, NULL);

	if (ready < 0 && errno != EINTR)
		err(EXIT_FAILURE, "cannot wait for requests");
	for (int i = 0; i < ready; i++)
		queue_receive(events[i].data.ptr);
}

static void serve(int epoll, struct queue *queues, long count)
{
	while (!stopping) {
		uint64_t now = now_ns(), next_ns = now + LONGEST_WAIT_NS;

		for (long i = 0; i < count; i++) {
			uint64_t ends_ns = queue_advance(&queues[i], now);

			next_ns = MIN(next_ns, ends_ns);
		}
		receive_until(epoll, next_ns);
	}
}

static void stop(int signal)
{
	(void)signal;
	stopping = true;
}

int main(int argc, char **argv)
{
	static struct queue queues[MAX_QUEUES];
	static struct counts counts;
	const struct options options = parse_options(argc, argv);
	int epoll = open_queues(queues, &options, &counts);

	/* By default a timer may be 50 us late. */
	prctl(PR_SET_TIMERSLACK, 1UL);
	signal(SIGINT, stop);
	signal(SIGTERM, stop);
	puts("ready");
	fflush(stdout);
	serve(epoll, queues, options.queues);
	printf("served %llu bounced %llu declined %llu dropped %llu\n", counts.served,
	       counts.bounced, counts.declined, counts.dropped);
	return EXIT_SUCCESS;
}
