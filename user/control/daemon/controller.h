/* SPDX-License-Identifier: MIT */
/*
 * The controller, which is the process 'weir serve'. Running jobs and services go on without it.
 *
 * Its main thread waits on two UDP sockets, for IPv4 and IPv6, with the state unlocked. Whenever it
 * wakes it takes the lock, and does what is due:
 *
 *   at once        hands each datagram to job/admit, which answers it
 *   every 10 ms    lets service/replan learn from the services' replies
 *   every 250 ms   expires leases and tenants' jobs, balances the slots, and has path_watch check
 *                  that each interface's path works
 *   every second   follows routes, addresses, interfaces and local servers, through datapath/
 *
 * Two more threads leave that lock alone: prober probes the queues, and slow_path/ serves the
 * requests that XDP cannot. The controller of a temporary box does without all that is for
 * services.
 */
#pragma once

#include "control/state/state.h"
#include "control/sys/logger.h"

struct controller_owner {
	struct logger logger;
	/*
	 * Called with the logger's context once all is set up, with SIGINT and SIGTERM blocked. A
	 * failure stops the controller.
	 */
	int (*started)(void *context);
	/*
	 * If set, this stops the controller, and signals do not. It is called under the state's
	 * lock whenever events is readable.
	 */
	bool (*is_done)(void *context);
	int events;
	/* Has a process with the privileges run modes_follow_faults(), soon. It may be NULL. */
	int (*change_modes)(void);
	/* If set, this is told of interfaces' faults in place of the logger, and with its context.
	 */
	void (*tell_fault)(void *context, const char *sentence);
	const char *release; /* of Weir, which 'weir doctor --measure' reports */
};

/* Takes a locked state. Runs until it is stopped, or until the state is removed. */
int controller_run(struct state *state, unsigned int port, const struct controller_owner *owner);
