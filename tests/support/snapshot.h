/* SPDX-License-Identifier: MIT */
/* Copies of all that the maps hold about a job, to show that none of it has changed. */
#pragma once

#include "support/rounds.h"

struct snapshot {
	struct run run;
	struct weir_job_key key;
	struct weir_job_counters counts;
	struct weir_slot slots[1 + TEST_JOB_WINDOW];
};

/* Starts a job of three ranks, each of whose slots has a result, and half of a round. */
void snapshot_start(struct snapshot *snapshot, const struct box *box, const char *name);
bool snapshot_holds(const struct snapshot *snapshot);
