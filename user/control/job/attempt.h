/* SPDX-License-Identifier: MIT */
/* Giving the sender of a join a seat in a run, or telling it why it gets none. */
#pragma once

#include "control/job/join_io.h"

/* One join request, and what has been found out about it so far. */
struct join_attempt {
	const struct join_io *io;
	const struct weir_join *request;
	const struct weir_path *path;
	struct run run;
	struct key key;
	int tenant;	     /* the index of the tenant whose job is yet to be made, or -1 */
	uint64_t seat;	     /* the sender's, as a mask; 0 if it has none */
	uint64_t gone;	     /* the job's ranks that the sender's subset would wait for in vain */
	unsigned int rivals; /* how many other launches gather for the job */
};

/* Seats a newcomer, or notes what a member now says. Answers, and starts the run if it is ready. */
int attempt_seat(struct join_attempt *attempt);
/* Sends the refusal, with what the sender needs to explain it. Returns 0. */
int attempt_refuse(const struct join_attempt *attempt, enum weir_answer why);
/* Returns the seat that the sender already has in the run, as a mask. */
uint64_t attempt_find_seat(const struct join_attempt *attempt);
/* Completes the path to the sender. Returns 0, or else the answer that says why there is none. */
enum weir_answer attempt_find_path(const struct join_attempt *attempt, struct weir_path *path);
