/* SPDX-License-Identifier: MIT */
/*
 * A box's side of joining its parent. It joins as a worker would, for all the ranks below it, and
 * starts its own run when the parent has started.
 */
#pragma once

#include "control/job/join_io.h"
#include "control/job/run.h"

/* Tells the job's parent, if it has one, how the run stands: joining, running or over. */
int uplink_report(const struct join_io *io, struct run *run);
/* Sends the parent a join request for the members that the run has now. */
int uplink_send_request(const struct join_io *io, struct run *run);
/* Tells the parent that this box has left its run, and forgets the uplink. */
int uplink_leave(const struct join_io *io, struct run *run);
/* Stops taking the parent's packets. It is left to find that out by a ping. */
int uplink_forget(struct run *run);
