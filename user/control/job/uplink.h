/* SPDX-License-Identifier: MIT */
/*
 * What a box sends to its parent in a tree. It joins as a worker would, for all the ranks below it,
 * and then reports on them. uplink_answers.h deals with what the parent sends back.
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
/* Stops taking the parent's packets without telling it. Its next ping will find this box gone. */
int uplink_forget(struct run *run);
