// SPDX-License-Identifier: MIT
/* weir-timers: many one-core servers, emulated by one thread that waits where they would work. */
#include <arpa/inet.h>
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

#include "queue.h"

#define EXIT_USAGE    2
#define MAX_QUEUES    1024
#define RECEIVE_BYTES (1 << 20)
#define BATCH	      32
/* A signal that comes just before the wait is noticed after this long. */
#define LONGEST_WAIT_NS (NS_PER_S / 10)

struct options {
	union address address;
	long first_port, queues, slow;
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

static long parse_number(const char *what, const char *text, long min, long max)
{
	char *end;
	long number = strtol(text, &end, 10);

	if (end == text || *end || number < min || number > max)
		errx(EXIT_USAGE, "%s takes a number from %ld to %ld, not '%s'", what, min, max,
		     text);
	return number;
}

static union address parse_host(char *text)
{
	union address address = { .v6.sin6_family = AF_INET6 };
	size_t length = strlen(text);

	if (length && text[0] == '[' && text[length - 1] == ']') {
		text[length - 1] = '\0';
		if (inet_pton(AF_INET6, ++text, &address.v6.sin6_addr) == 1)
			return address;
	} else if (inet_pton(AF_INET, text, &address.v4.sin_addr) == 1) {
		address.v4.sin_family = AF_INET;
		return address;
	}
	errx(EXIT_USAGE, "'%s' is no address; give IPV4:PORT or [IPV6]:PORT", text);
}

static void parse_ports(const char *text, struct options *options)
{
	char copy[128], *ports, *dash;
	long first, last;

	snprintf(copy, sizeof(copy), "%s", text);
	ports = strrchr(copy, ':');
	if (!ports)
		errx(EXIT_USAGE, "'%s' has no port; give ADDR:PORT[-PORT]", text);
	*ports++ = '\0';
	dash = strchr(ports, '-');
	if (dash)
		*dash = '\0';
	first = last = parse_number("the port", ports, 1, UINT16_MAX);
	if (dash)
		last = parse_number("the last port", dash + 1, first,
				    MIN(first + MAX_QUEUES - 1, UINT16_MAX));
	options->address = parse_host(copy);
	options->first_port = first;
	options->queues = last - first + 1;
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
			options.slow = parse_number("--slow", optarg, 0, MAX_QUEUES);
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

static int listen_on(union address address, long port)
{
	int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	const int on = 1, bytes = RECEIVE_BYTES;

	/* Both families keep the port in the same place. */
	address.v4.sin_port = htons(port);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof(on)) ||
	    bind(fd, &address.any, sizeof(address)))
		err(EXIT_FAILURE, "cannot listen on UDP port %ld", port);
	/* Requests pile up while this thread is off its CPU. Only root may pass the system's limit.
	 */
	if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &bytes, sizeof(bytes)))
		setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, sizeof(bytes));
	return fd;
}

/* Returns an epoll descriptor that watches them all. */
static int open_queues(struct queue *queues, const struct options *options, struct tally *tally)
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
			.socket = listen_on(options->address, options->first_port + i),
			.behaviour = options->behaviour,
			.tally = tally,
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
	uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);
	const struct timespec timeout = { 0, until_ns > now_ns ? (long)(until_ns - now_ns) : 0 };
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
		uint64_t now_ns = clock_ns(CLOCK_MONOTONIC), next_ns = now_ns + LONGEST_WAIT_NS;

		for (long i = 0; i < count; i++) {
			uint64_t ends_ns = queue_advance(&queues[i], now_ns);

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
	static struct tally tally;
	const struct options options = parse_options(argc, argv);
	int epoll = open_queues(queues, &options, &tally);

	/* By default a timer may be 50 us late. */
	prctl(PR_SET_TIMERSLACK, 1UL);
	signal(SIGINT, stop);
	signal(SIGTERM, stop);
	puts("ready");
	fflush(stdout);
	serve(epoll, queues, options.queues);
	printf("served %llu bounced %llu declined %llu dropped %llu\n", tally.served, tally.bounced,
	       tally.declined, tally.dropped);
	return EXIT_SUCCESS;
}
