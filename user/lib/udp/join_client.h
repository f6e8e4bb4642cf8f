/* SPDX-License-Identifier: MIT */
/*
 * A worker's joins of all its boxes. The first box chooses the ranks that run together, so it is
 * joined first, and then all the others at once.
 */
#pragma once

#include "lib/base/options.h"
#include "lib/rendezvous/host_group.h"
#include "lib/udp/udp_socket.h"

/*
 * Takes an open socket for each box, and returns once every rank has joined all of them, with the
 * sockets set up for their paths. The group may grow until the first box's run starts. After a
 * failure, the sessions that have a token must be left.
 */
int join_boxes(const struct options *options, struct host_group *group, struct udp_socket *sockets,
	       struct session *sessions);
