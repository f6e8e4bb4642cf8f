/* SPDX-License-Identifier: MIT */
/*
 * One run of a job: its members, from the first join to the last close. All of it lives in the
 * maps, so the controller can be restarted at any point.
 */
#ifndef WEIR_CONTROL_RUN_H
#define WEIR_CONTROL_RUN_H

#include "control/state.h"

struct run {
	const struct state *state;
	__u32 index;
	struct weir_job job;
	struct weir_member members[WEIR_MAX_RANKS];
	struct weir_presence presence[WEIR_MAX_RANKS];
};

int run_load(struct run *run, const struct state *state, __u32 index);
int run_save_member(const struct run *run, unsigned int rank);

/* Ends the run, and draws the next one's epoch. */
int run_reset(struct run *run);
/* The first member sets the run's size. Fails with -ENOSPC if the slot pool is full. */
int run_admit(struct run *run, unsigned int rank, unsigned int size, __u64 nonce,
	      const struct weir_path *path);
/* Whether all ranks have joined, probed their paths, and been heard from since the last joined. */
bool run_is_ready(const struct run *run);
/* Agrees on the packet size and the window, and opens the slots. */
int run_start(struct run *run);
int run_set_path(struct run *run, unsigned int rank, const struct weir_path *path);

/* The members that have neither left nor died. */
uint64_t run_live_ranks(const struct run *run);
uint64_t run_silence_ns(const struct run *run, unsigned int rank, uint64_t now);
/* Applies leaves and leases, and ends the run if nobody is left. */
int run_expire(struct run *run, uint64_t now);

#endif
