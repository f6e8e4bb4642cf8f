/* SPDX-License-Identifier: MIT */
/*
 * What the fuzzers of the box's two entry points share: a job whose members' packets come from the
 * input, between two jobs whose slots lie on either side of its own and must never change.
 */
#pragma once

#include "fuzz/fuzz.h"
#include "support/snapshot.h"

#define FUZZED_KINDS 9
#define COUNTERS     (sizeof(struct weir_counters) / sizeof(__u64))

struct fuzzed_job {
	struct test_job job;
	struct snapshot neighbours[2];
};

void fuzzed_job_set_up(struct fuzzed_job *fuzzed, const struct box *box);
/* Starts a run, perhaps with a quorum or a parent, whose members are beyond that interface. */
void fuzzed_job_start(struct fuzzed_job *fuzzed, struct input *input, unsigned int ifindex);
bool fuzzed_job_kept_to_itself(const struct fuzzed_job *fuzzed);

/* A packet of the nth kind, from rank 0 or from the parent. */
struct packet fuzzed_job_packet(const struct fuzzed_job *fuzzed, struct input *input,
				unsigned int nth);
/* What that rank would send in the same round. A packet from the parent stays as it is. */
struct packet fuzzed_job_packet_of(const struct fuzzed_job *fuzzed, struct packet packet,
				   unsigned int rank);

/* libFuzzer cannot see into the kernel, so this guides it by the counters that have moved. */
void note_counters(uint8_t seen[COUNTERS], const struct box *box,
		   const struct weir_counters *before);
