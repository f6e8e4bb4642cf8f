/* SPDX-License-Identifier: MIT */
/*
 * Making TCP streams without ever waiting. A listener's invitation reaches its peers through NCCL.
 * Each stream begins with the invitation's secret and its own number, and any other is closed.
 */
#pragma once

#include "nccl/devices.h"

struct invitation {
	union socket_address address;
	uint8_t secret[16];
};

struct listener {
	struct invitation invitation;
	int fd;
	unsigned int count, missing;
	int *streams; /* by number; -1 until it has come */
	/* Those that have yet to say who they are. A new one takes the place of the oldest. */
	int *unknown;
	unsigned int unknown_count;
};

/* All zeros at first. It makes one stream after another. */
struct dialer {
	bool is_connecting;
	int fd;
	unsigned int failures;
	uint64_t retry_ns;
};

/* Close it whether or not this succeeds. */
int listener_open(struct listener *listener, const struct device *device);
/* Says how many streams are to come, numbered from 0. */
int listener_expect(struct listener *listener, unsigned int count);
/* -EINPROGRESS until all have come. */
int listener_gather(struct listener *listener);
/* Also closes the streams that have not been taken with take_fd(). */
void listener_close(struct listener *listener);

/* -EINPROGRESS until the stream is made, and then its descriptor. */
int dialer_dial(struct dialer *dialer, const struct device *device,
		const struct invitation *invitation, uint32_t number);
void dialer_close(struct dialer *dialer);

struct address_text socket_address_text(const union socket_address *address);
