/* SPDX-License-Identifier: MIT */
/*
 * The transport for ranks that share a host. A rank writes each packet into its mailbox in shared
 * memory. When all have done so for a slot, the leader's reducer thread adds the packets, and sends
 * the sum through its own UDP transport. It puts the result in the one mailbox that all read. Each
 * rank also keeps a Unix socket to the reducer, which wakes either side, and closes if one dies.
 *
 *   shm_transport  a rank's side, the leader's too
 *   region         the layout of the shared memory
 *   reducer        the thread that combines packets and passes results back
 *   host_round     how it makes one packet of its ranks' packets, and their result of the box's
 *   reducer_ranks  how that thread starts the ranks, wakes them, and notices those that have gone
 */
#pragma once

#include "lib/shm/reducer.h"

/* Takes over start's socket, and in the leader the reducer, whether or not it succeeds. */
int shm_transport_open(struct transport **transport, struct group_start *start,
		       const struct options *options, struct reducer *reducer);
