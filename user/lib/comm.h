/* SPDX-License-Identifier: MIT */
/* What a communicator holds. */
#pragma once

#include "lib/base/options.h"
#include "lib/worker/progress.h"

struct weir_comm {
	struct options options;
	struct progress progress;
	_Atomic enum weir_precision precision;
	atomic_bool uses_quorum;

	struct subset_use *subsets; /* under the progress's lock */
	char aside[ERROR_LEN / 2];
};

/* Fails for NULL, and in a forked child. */
int comm_check(const struct weir_comm *comm);
