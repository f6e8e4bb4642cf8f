/* SPDX-License-Identifier: MIT */
/*
 * The controller's socket for diverted requests. The program weir_receive steers them to it, so it
 * is bound to no service's port.
 */
#pragma once

#include <sys/types.h>

#include "control/state/state.h"

struct receiver {
	int socket;
	int link;	 /* keeps weir_receive on the network namespace */
	__u32 overflows; /* the socket's count of drops, when last read */
};

/* Close it whether or not this succeeds. From then on the XDP program diverts. */
int receiver_open(struct receiver *receiver, const struct state *state);
void receiver_close(struct receiver *receiver);

/* Takes a request if one waits, with its two endpoints. Returns its length, or -1. */
ssize_t receiver_take(const struct receiver *receiver, void *buffer, size_t size,
		      struct weir_path *back);
/* How many requests the socket had no room for since the last call. */
__u32 receiver_overflows(struct receiver *receiver);
