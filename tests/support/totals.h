/* SPDX-License-Identifier: MIT */
/* What a round's result should hold, worked out apart from the box. */
#pragma once

#include "support/rounds.h"

void add_packet(struct packet *total, const struct packet *more);
void expect_holds(const struct packet *result, const struct packet *total);
/* Plays one round with all ranks, starting from a different one each round. */
struct packet play_round(const struct test_job *job, __u32 seq, size_t length,
			 enum weir_lanes lanes);
