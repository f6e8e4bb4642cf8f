/* SPDX-License-Identifier: MIT */
/* Telling members where they stand. */
#pragma once

#include "control/job/join_io.h"
#include "control/job/run.h"

struct weir_join join_answer_new(enum weir_answer answer, __u64 nonce);
/* Fills in what an answer says about an obstacle. */
void join_answer_describe(struct weir_join *answer, const struct weir_obstacle *obstacle);
/* To the members in those seats. */
void join_answer_send(const struct join_io *io, const struct run *run, const struct key *key,
		      uint64_t seats);
