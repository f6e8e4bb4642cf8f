/* SPDX-License-Identifier: MIT */
/*
 * Carrying out one command at a time on a service's replicas. The first replica runs it. If it may
 * have written, what the first then holds under its key is copied to the others, so they cannot
 * come to differ, whatever each had evicted or let expire.
 */
#pragma once

#include "control/replicas/command.h"
#include "control/replicas/roster.h"

enum lane_step {
	STEP_DONE,
	STEP_BEGIN,
	STEP_LOOK,  /* reads the key's token on each replica that a guarded store may go to */
	STEP_APPLY, /* runs the command on the first */
	STEP_READ,  /* reads the item back from the first */
	STEP_COPY,  /* stores it on the others, or deletes theirs */
	STEP_PIN,   /* waits for a flush's time to be pinned */
};

struct lane {
	struct roster *roster;
	unsigned int index;
	struct command command;
	enum lane_step step;
	/* When it is done: the client's answer, and as replicas_owner's finish() has it. */
	struct message answer;
	int err;

	uint64_t version; /* these three as the roster had them when it last looked */
	uint32_t term;
	int first;
	bool applied, copied, recorded;
	unsigned int rounds;	       /* how often a guard has failed */
	bool asked[WEIR_MAX_REPLICAS]; /* in this step */
	struct condition found[WEIR_MAX_REPLICAS];
	struct replica_link links[WEIR_MAX_REPLICAS];
};

/* No two lanes may write one key at a time, nor write beside a flush. */
void lane_start(struct lane *lane);
/* Takes up the write that this lane of an earlier controller left open, if there is one. */
bool lane_resume(struct lane *lane);
/* Goes as far as it can, also when it has no command. Returns when to call again. */
uint64_t lane_advance(struct lane *lane, uint64_t now);
void lane_free(struct lane *lane);
