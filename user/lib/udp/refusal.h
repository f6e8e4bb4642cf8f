/* SPDX-License-Identifier: MIT */
/* Why a join has not succeeded, as a sentence. */
#pragma once

#include "join.h"

/* Always fails. The answer is the latest, or all zeros; complaint is the network's errno, or 0. */
int refusal_explain(const struct weir_join *request, const struct weir_join *answer,
		    unsigned int waited_ms, int complaint);
