/* SPDX-License-Identifier: MIT */
/*
 * 'weir doctor --measure': times allreduces through one box, on each path that a worker can choose.
 * Its ranks are threads of this process. They run as a subset with a random name, so the job stays
 * free for its own ranks, and goes on if it is running.
 */
#pragma once

#include "doctor/findings.h"
#include "lib/internal.h"

#define MEASURE_CHECK "measure"

/* A box that has welcomed this host, and echoed its probes. */
struct measured_box {
	const struct findings *findings;
	const struct options *options; /* for the job and the key */
	const struct weir_endpoint *box;
	const char *name;      /* as findings call it */
	const char *interface; /* that leads there */
	const struct inquiry *inquiry;
	uint64_t timeout_ns, time_ns; /* these three as in struct worker_exam */
	const char *release;
};

void measure_box(const struct measured_box *target);
