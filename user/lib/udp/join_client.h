/* SPDX-License-Identifier: MIT */
/*
 * A worker's join of one box: the handshake of common/handshake.h, the probes of the path between
 * its steps, and the gathering of the host's other ranks meanwhile. Also leaving the box.
 */
#pragma once

#include "lib/base/options.h"
#include "lib/rendezvous/host_group.h"
#include "lib/udp/udp_socket.h"

struct join_params {
	const struct options *options;
	struct host_group *group; /* it may grow until the first stripe's run starts */
	unsigned int stripe;
	const struct session *earlier; /* the sessions of the stripes before this one */
	struct udp_socket *first_socket;
};

/* Returns once every rank has joined, with the socket set up for the path. */
int join_box(struct udp_socket *udp, const struct join_params *params, struct session *session);
/* Tries for a short while. If the box never hears of it, the lease runs out instead. */
void leave_box(struct udp_socket *udp, const struct session *session);
