/* SPDX-License-Identifier: MIT */
/*
 * Which calls to give to Weir. Only timing can tell which are faster, but Weir's sums of floats
 * have other bits than MPI's, and a program's results must not depend on a race. So the first
 * launch on a set-up holds the trial (trial.h) before the program's calls, and its first rank keeps
 * the outcome in a file. That launch and all later ones follow the file.
 */
#pragma once

#include "mpi/trial.h"

/*
 * All ranks of the open channel call this, and get the same. setup tells communicators apart, and
 * only the first rank's counts. With has_network, a record holds only for a network of about the
 * pace at which it was made. among is as for trial_find_wins().
 */
int choices_find(struct channel *channel, uint64_t setup, bool has_network,
		 const struct wins *among, struct wins *wins);

/* Adds bytes to a setup. */
uint64_t choices_mix(uint64_t setup, const void *bytes, size_t count);
