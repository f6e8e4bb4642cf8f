/* SPDX-License-Identifier: MIT */
/*
 * libweir, the workers' library. This folder has the public calls: comm.c opens and closes
 * communicators, collectives.c has the plain collectives, stragglers.c the sums with a quorum, and
 * rows.c the row-sparse allreduce. A call's buffer then passes through:
 *
 *   collectives.c          describes the call, and has engine/task.c check it and cut it into units
 *   worker/flows.c         if it is large and there are several threads, cuts it into their parts
 *   worker/progress.c      queues it for whichever thread drives the communicator
 *   engine/pipeline.c      opens it, and gives its units to the data slots
 *   engine/slot_cursor.c   has codec/ convert each unit straight into the slot's packet
 *   udp/stripes.c          finds the box that has that slot, by the stripes' shares
 *   udp/window.c           holds the packet until its result comes, and repeats it if it is lost
 *   udp/udp_transport.c    takes the packets that are due, and udp_socket.c sends them in batches
 *
 * Results come back the same way, and codec/ converts them straight into the caller's output. Ranks
 * that share a host find each other through rendezvous/, and use shm/ in place of udp/: their
 * leader adds up their packets, and sends only the sum to the box. If all the ranks share a host
 * and there is no box, one_host/ takes the place of both.
 *
 * base/ has what all folders share. rpc/ is the RPC client and server, which use none of the above.
 */
#pragma once

#include "lib/worker/flows.h"

struct weir_comm {
	struct options options;
	struct progress progress; /* of the first flow */
	struct flows flows;
	struct rank_host *rank_hosts; /* in FORM_HOSTS, one for each rank */
	_Atomic enum weir_precision precision;
	atomic_bool uses_quorum;
	struct subset_use *subsets;	 /* under the progress's lock */
	char subset_text[ERROR_LEN / 2]; /* a subset's ranks, which end each of its errors */
};

/* Fails for NULL, and in a forked child. */
int comm_check(const struct weir_comm *comm);
