/* SPDX-License-Identifier: MIT */
/*
 * Keeping a job's launches apart, and deciding which of them runs. The first to come gathers in the
 * job's own entry, and each other in an entry of its own. One of those that is chosen moves into
 * the job's entry, so that is where a run always is. In a tree, the root chooses.
 */
#pragma once

#include "control/job/join_io.h"

/*
 * Loads into run the entry in which the request's launch gathers, and makes it if need be. Fails as
 * job_open_subset() does. Even then it counts the other launches that gather.
 */
int launch_open(struct run *run, const struct weir_join *request, const struct key *key,
		unsigned int *rivals);

/*
 * Whether a rank of the request's launch, other than the sender, is waiting for the rest in that
 * job. If so, it gives that rank's host.
 */
bool launch_find_waiting(const struct run *owner, const struct weir_join *request,
			 struct weir_addr *host);

/* Notes a claim to a rank that the members in those seats have. If both last, the launch fails. */
int launch_contest(const struct join_io *io, struct run *run, const struct weir_join *request,
		   uint64_t seats);
/* Fails a gathering in which two workers claim those ranks, or some above 63. */
int launch_fail(const struct join_io *io, struct run *run, uint64_t ranks);
/* Whether some rank of it is claimed twice, or may be. */
bool launch_is_in_doubt(const struct run *run, uint64_t now);

/* For a run that gathers at a root. Notes what is in its way, and says whether it may start. */
int launch_review(const struct join_io *io, struct run *run, bool *may_start);
/* Moves the launch into its job's own entry, and ends whatever run or gathering was there. */
int launch_take_job(const struct join_io *io, struct run *run);

/* Describes a running launch, for the answers to those that it keeps out. */
struct weir_obstacle launch_as_obstacle(const struct run *running, uint64_t now);
/* Whether a running one has been unable to make calls for so long that another may end it. */
bool launch_is_abandoned(const struct run *running, uint64_t now);
