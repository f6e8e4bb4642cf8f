/* SPDX-License-Identifier: MIT */
/* The answers to joins, which tell each member how its run stands. */
#pragma once

#include "control/job/join_io.h"

struct weir_join join_answer_new(enum weir_answer answer, __u64 nonce);
/* Fills in what an answer says about an obstacle. */
void join_answer_describe(struct weir_join *answer, const struct weir_obstacle *obstacle);
/* Sends the members in those seats a signed answer each, with their tokens. */
void join_answer_send(const struct join_io *io, const struct run *run, const struct key *key,
		      uint64_t seats);
