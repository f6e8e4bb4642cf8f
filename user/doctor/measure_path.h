/* SPDX-License-Identifier: MIT */
/*
 * Times allreduces through a box on one path, with the benchmark of 'weir bench'. The ranks are
 * threads of this process. They run as a subset with a random name, so the job stays free for its
 * own ranks, and goes on if it is running.
 */
#pragma once

#include "doctor/findings.h"
#include "lib/internal.h"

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

struct path {
	const char *name;
	enum weir_collective collective;
	bool sends_singly, has_standard_payload, is_small;
};

/* Both ends at one moment. */
struct sample {
	struct facts here, box;
	uint64_t ns, process_ns, bytes_sent;
};

/* The same on all ranks, so they choose the same sizes and numbers of calls. */
struct tally {
	size_t count; /* of a rank's input */
	unsigned int calls;
	double seconds;
	uint64_t resent;
	unsigned int checked_calls; /* the last of each series, with those that found the size */
	uint64_t wrong;
};

/* The measuring of one path. */
struct trial {
	const struct measured_box *target;
	const struct path *path;
	unsigned int ranks;
	uint64_t time_ns; /* 0: one call, since the box is in use */
	uint64_t subset;

	/* Rank 0 fills in the rest. */
	struct session session;
	struct sample before, after;
	struct tally tally;
};

/* The payload at the MTU that most networks have. */
unsigned int measure_standard_payload(const struct measured_box *target);
int measure_sample(const struct measured_box *target, struct sample *sample);
/* The caller gives the trial's target, path, ranks and time. */
int measure_path(struct trial *trial);
