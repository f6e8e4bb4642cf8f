/* SPDX-License-Identifier: MIT */
/* Telling members where they stand. */
#ifndef WEIR_CONTROL_GRANT_H
#define WEIR_CONTROL_GRANT_H

#include "control/porter.h"
#include "control/run.h"

struct weir_join grant_answer(enum weir_answer answer, __u64 nonce);
/* Fills in what an answer says about an obstacle. */
void grant_describe(struct weir_join *answer, const struct weir_obstacle *obstacle);
/* To the members in those seats. */
void grant_send(const struct porter *porter, const struct run *run, const struct key *key,
		uint64_t seats);

#endif
