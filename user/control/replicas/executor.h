/* SPDX-License-Identifier: MIT */
/*
 * An executor runs one command at a time on a service's replicas. The first replica runs the
 * command. If that may have written, what the first then holds under the key is copied to the
 * others. So they cannot come to differ, whatever each has evicted or let expire.
 */
#pragma once

#include "control/replicas/replica_set.h"
#include "control/replicas/syntaxes.h"

enum executor_step {
	STEP_DONE,
	STEP_BEGIN,
	STEP_TOKENS, /* reads the key's token on each replica that a guarded store may go to */
	STEP_APPLY,  /* runs the command on the first */
	STEP_READ,   /* reads the item back from the first */
	STEP_COPY,   /* stores it on the others, or deletes theirs */
	STEP_SAVE,   /* waits until the time of a delayed flush is in the pinned state */
};

struct executor {
	struct replica_set *set;
	unsigned int index;
	struct command command;
	enum executor_step step;
	/* At STEP_DONE: the client's answer, and the error for replicas_owner's finish(). */
	struct message answer;
	int err;

	uint64_t version; /* these three as the set last had them */
	uint32_t term;
	int first;
	bool applied;  /* the first has run the command */
	bool copied;   /* some copy has been sent */
	bool recorded; /* the write is in weir_unfinished, for the next controller to finish */
	unsigned int attempts;			   /* how often a guard has failed */
	bool asked[WEIR_MAX_REPLICAS];		   /* in this step */
	struct condition found[WEIR_MAX_REPLICAS]; /* what STEP_TOKENS found */
	struct replica_socket sockets[WEIR_MAX_REPLICAS];
};

/* No two executors may write one key at a time, nor may one write while another flushes. */
void executor_start(struct executor *executor);
/* Takes up the write that this executor of an earlier controller left open, if there is one. */
bool executor_resume(struct executor *executor);
/* Goes as far as it can without waiting. Call it also with no command. Returns when to again. */
uint64_t executor_advance(struct executor *executor, uint64_t now);
void executor_free(struct executor *executor);
