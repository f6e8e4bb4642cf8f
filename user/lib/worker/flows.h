/* SPDX-License-Identifier: MIT */
/*
 * Spreading a communicator's large calls over several threads. Each thread drives a flow: a run of
 * its own at the box, with its own socket, slots and engine, and its own reducer and standby if the
 * communicator has those. So the threads share nothing while packets move, and the box's NIC sees a
 * source port for each, which it can steer to a core of its own.
 *
 * Every call goes to the first flow. A large one is cut into parts, which are ranges of each of its
 * segments, and the first flow keeps only the first part. That part's opening describes the whole
 * call. The other parts start only once the box has found that all ranks agree on it, so all flows
 * of all ranks get the same parts in the same order, and only the first can see a disagreement.
 */
#pragma once

#include "lib/worker/progress.h"

struct flow {
	struct options options;
	struct progress progress;
};

/* All zeros stands for a communicator that has only its first flow. */
struct flows {
	struct part_hooks hooks; /* first, so that its functions can cast it to the flows */
	struct progress *first;
	struct flow *others;
	unsigned int other_count;
	atomic_uint cut_calls; /* that have not ended */
};

/* Joins as many more flows as the box has granted. Close them whether or not this succeeds. */
int flows_open(struct flows *flows, struct progress *first, const struct options *options);
/* Fails all unfinished work, and frees the first flow as well as the others. */
void flows_close(struct flows *flows, struct progress *first);

/* Takes the place of progress_submit() on the first flow. The work's task must be valid. */
int flows_submit(struct flows *flows, struct weir_work *work, bool background);

#define for_each_other_flow(flow, flows)             \
	for (struct flow * (flow) = (flows)->others; \
	     (flow) && (flow) < (flows)->others + (flows)->other_count; (flow)++)
