/* SPDX-License-Identifier: MIT */
/*
 * How the ranks of one host know which of them are there. Each has a thread that lives as long as
 * its communicator, and whose id is in the rank's state. That word is a robust futex, so the kernel
 * marks it when the thread ends, even by SIGKILL. A forked child does not keep it alive, and no
 * rank needs a descriptor for each of the others. The thread also beats, which a stopped one does
 * not.
 */
#pragma once

#include <linux/futex.h>

#include "lib/base/keepalive.h"
#include "lib/one_host/host_memory.h"

/* How long a rank may be stopped while others wait for it. A job on a box has the same default. */
#define HOST_LEASE_MS 60000

struct host_presence {
	struct rank_state *own; /* NULL unless it has a thread */
	struct keepalive keepalive;
	sem_t started;
	pid_t thread;
	struct robust_list_head list; /* which tells the kernel of the word */
	struct robust_list entry;
};

/*
 * Takes the rank's place, or fails with -EBUSY if a process that still lives has it. End it whether
 * or not this succeeds, before the memory is freed.
 */
int host_presence_begin(struct host_presence *presence, const struct host_memory *memory,
			unsigned int rank);
void host_presence_end(struct host_presence *presence, const struct host_memory *memory);

static inline bool rank_has_come(const struct rank_state *rank)
{
	return rank->thread;
}

static inline bool rank_has_gone(const struct rank_state *rank)
{
	return rank->thread & FUTEX_OWNER_DIED;
}
