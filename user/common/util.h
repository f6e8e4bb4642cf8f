/* SPDX-License-Identifier: MIT */
/*
 * This folder holds what both libweir and the weir command need. It uses only libc and libsodium,
 * so that the library needs no more.
 *
 *   error                      the sentence that goes with each failure
 *   number, variable, inifile  read what users write: values, the environment and files
 *   spelling                   suggests the word that a mistyped one was meant to be
 *   text                       makes text from outside safe to show
 *   address, subnet            addresses as text, for sockets, and in Weir's own form
 *   auth, handshake            keys, and the join in which a member proves one
 *   facts                      what a bug report needs to know of a host
 *   packet, check              a member's packets and their integrity check
 *   ranks, share               sets of ranks
 *   descriptor, threads        pass a descriptor to a process, and start a thread
 *
 * This header has the small helpers for time and descriptors.
 */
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

/* The monotonic clock. BPF programs read the same one with bpf_ktime_get_ns(). */
static inline uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

/* The time of day, since 1970. It may jump when the clock is set. */
static inline uint64_t wall_clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static inline struct timespec to_timespec(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S) };
}

/* Waits for the descriptors until a time of now_ns(). If that has passed, it does not poll. */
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
