/* SPDX-License-Identifier: MIT */
/* Becoming a member of a job, and ceasing to be one. */
#pragma once

#include "lib/base/options.h"
#include "lib/rendezvous/host_group.h"
#include "lib/udp/udp_socket.h"

struct application {
	const struct options *options;
	struct host_group *party; /* it may grow until the first stripe runs */
	unsigned int stripe;
	const struct session *earlier; /* those of the stripes before it */
	struct udp_socket *first_link;
};

/* Returns once every rank has joined, with the link set up for the path. */
int member_join(struct udp_socket *link, const struct application *application,
		struct session *session);
/* Tries for a short while. If the box never hears of it, the lease runs out instead. */
void member_leave(struct udp_socket *link, const struct session *session);
