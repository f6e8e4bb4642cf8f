/* SPDX-License-Identifier: MIT */
/*
 * A thread of the leader's that acts as a box for the ranks of its host, and is the host's one
 * member of the job. It combines their packets as the BPF program would, so the bits are the same.
 */
#pragma once

#include "lib/base/transport.h"
#include "lib/rendezvous/host_group.h"

/* It shows that it is running at least this often in each timeout of a rank. */
#define REDUCER_BEATS 4

struct reducer;

/*
 * Starts the group's other ranks, and fills in the leader's own start. If it succeeds, it takes
 * over the network transport and the group.
 */
int reducer_start(struct reducer **started, struct transport *network, struct host_group *group,
		  struct group_start *start);
/* Call this once the leader has closed its socket, which ends the thread. reducer may be NULL. */
void reducer_stop(struct reducer *reducer);
