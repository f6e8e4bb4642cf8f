/* SPDX-License-Identifier: MIT */
/*
 * A thread of the leader's that is a box to the ranks of its host. It combines their packets as the
 * kernel would, so the bits are the same, and is the host's one member of the job.
 */
#pragma once

#include "lib/base/transport.h"
#include "lib/rendezvous/host_group.h"

/* It shows that it is running at least this often in a timeout. */
#define REDUCER_BEATS 4

struct reducer;

/*
 * Welcomes the party's guests, and gives the leader's own welcome. If it succeeds, it takes the
 * network and the party.
 */
int reducer_start(struct reducer **started, struct transport *network, struct host_group *party,
		  struct welcome *welcome);
/* For after the leader has closed its socket. hub may be NULL. */
void reducer_stop(struct reducer *hub);
