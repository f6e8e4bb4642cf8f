/* SPDX-License-Identifier: MIT */
/*
 * A box's side of joining its parent. It joins as a worker would, for all the ranks below it, and
 * starts its own run when the parent has started.
 */
#pragma once

#include "control/job/join_sender.h"
#include "control/job/run.h"

/* Tells the job's parent, if it has one, how the run stands: joining, running or over. */
int uplink_report(const struct join_sender *porter, struct run *run);
/* Acts on a datagram of the kind answer. */
int uplink_hear(const struct join_sender *porter, struct weir_join *answer,
		const struct weir_path *path);
/* Stops taking the parent's packets. It is left to find that out by a ping. */
int uplink_forget(struct run *run);
