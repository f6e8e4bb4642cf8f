/* SPDX-License-Identifier: MIT */
/*
 * Checking that each interface's path works, from what the programs count (bpf/net/evidence.h) and
 * from what its driver says. One that does not gets a fault (attach/faults.h), and with it the next
 * path. Workers repeat what is lost meanwhile, so no call fails.
 */
#pragma once

#include "control/state/state.h"
#include "control/sys/logger.h"

/* The samples of one way, since they last showed it to work. */
struct suspicion {
	__u64 sampled, fetched;
	unsigned int checks; /* that found new samples */
};

struct watched_port {
	__u32 ifindex;
	__u32 faults, carrier_changes; /* as of the last check, like the evidence */
	struct weir_evidence evidence;
	struct suspicion ways[WEIR_WAYS];
	uint64_t refused_ns; /* when a check last found new refusals, or 0 */
	bool told_no_path;   /* that batches are lost whoever cuts them */
	__u32 read_faults;   /* what the driver said when it was last asked */
};

struct path_watch {
	unsigned int count;
	struct watched_port ports[WEIR_MAX_PORTS];
	bool mode_is_due; /* an interface needs another mode. The caller sees to it, and clears this
			   */
};

/* Call it a few times a second, under the lock. Asking the drivers costs more, and may be rarer. */
int path_watch_check(struct path_watch *watch, struct state *state, bool asks_drivers,
		     const struct logger *logger);
