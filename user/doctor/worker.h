/* SPDX-License-Identifier: MIT */
/*
 * A worker's doctor. The Python package has it too, so worker.c, measure*.c and findings.c use only
 * libweir and bench/collective.c, and report only through findings.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "doctor/findings.h"

struct worker_exam {
	const char *addr, *job; /* as in struct weir_comm_opts */
	uint64_t timeout_ns;	/* for each answer of each box; 0: the default */
	bool measures;
	uint64_t time_ns;    /* for each path that it measures; 0: the default */
	const char *release; /* of Weir, for the report */
};

/* It needs no privileges, and takes no seat in the job. It fails with -EINVAL for a bad time. */
int examine_worker(const struct findings *findings, const struct worker_exam *wanted);
