/* SPDX-License-Identifier: MIT */
/*
 * The ranks of a host as their reducer sees them. A box learns from heartbeats that a member has
 * gone, but it has only the leader's. So the reducer watches each rank's socket and mailbox, and
 * reports for it. Ranks are known by their index in the region, where the leader's is 0.
 */
#pragma once

#include "lib/base/transport.h"
#include "lib/rendezvous/host_group.h"
#include "lib/shm/region.h"

struct reducer_ranks {
	struct transport *network;
	struct host_group *group;
	struct region region;
	struct local_rank *at[HOST_GROUP_MOST];
	struct {
		unsigned int beats;
		uint64_t ns;
	} heard[HOST_GROUP_MOST];
	uint64_t everyone, gone; /* masks of indexes */
};

/*
 * Makes the region and the leader's own start, for the network and the group that are set. All that
 * can fail is done here, while the other ranks can still be told why.
 */
int reducer_ranks_open(struct reducer_ranks *ranks, struct group_start *own);
/* Sends every other rank its start. */
void reducer_ranks_start(const struct reducer_ranks *ranks, const struct group_start *own);

/* Publishes the traffic so far, and wakes the ranks that sleep. */
void reducer_ranks_wake(const struct reducer_ranks *ranks);
/* Fails the ranks' calls as last_error() says, unless they have failed already. */
void reducer_ranks_fail(const struct reducer_ranks *ranks, int err);
/* Reads the sockets that are ready, and notes the ranks whose sockets have closed. */
void reducer_ranks_hear(struct reducer_ranks *ranks);
/* A mask of the ranks that have not run for a lease, while this process has. */
uint64_t reducer_ranks_silent(struct reducer_ranks *ranks, bool was_suspended, uint64_t now);
/* The index of a rank that has aborted, or -1. */
int reducer_ranks_find_abort(const struct reducer_ranks *ranks);
/* What became of a rank that has aborted, closed or gone silent. */
struct weir_trouble reducer_ranks_trouble(const struct reducer_ranks *ranks, unsigned int index);
/* Tells the box that. */
void reducer_ranks_report(const struct reducer_ranks *ranks, unsigned int index);
