/* SPDX-License-Identifier: MIT */
/* Small helpers that all of user space uses. */
#pragma once

#include <poll.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

#define NS_PER_US 1000ULL
#define NS_PER_MS 1000000ULL
#define NS_PER_S  1000000000ULL

/* The clock that bpf_ktime_get_ns() reads too. */
static inline uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static inline struct timespec to_timespec(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S) };
}

/* With the deadline past, it does nothing. */
static inline void poll_until(struct pollfd *fds, nfds_t count, uint64_t deadline_ns)
{
	uint64_t now = now_ns();
	struct timespec span = to_timespec(deadline_ns - now);

	if (deadline_ns > now)
		ppoll(fds, count, &span, NULL);
}

static inline void sleep_ms(unsigned int ms)
{
	struct timespec span = to_timespec(ms * NS_PER_MS);

	nanosleep(&span, NULL);
}

static inline void close_fd(const int *fd)
{
	if (*fd >= 0)
		close(*fd);
}

/* Closes a descriptor at the end of its scope, unless take_fd() has handed it on. */
#define scoped_fd __attribute__((cleanup(close_fd))) int

static inline int take_fd(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}
