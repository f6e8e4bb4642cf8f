/* SPDX-License-Identifier: MIT */
/*
 * The real XDP program on real state, in namespaces of the test's own, fed through
 * BPF_PROG_TEST_RUN. Frames seem to arrive on the loopback interface. Needs root.
 */
#pragma once

#include "common/address.h"
#include "common/packet.h"
#include "control/job/run.h"
#include "support/frames.h"

#define BOX_IFINDEX 1

struct box {
	struct state state;
	struct weir_bpf *object;
	int program;
};

/* cmocka group fixtures. *state is the struct box. */
int box_setup(void **state);
int box_teardown(void **state);

/* Runs the program on the frame, which it may change, and returns the verdict. */
int box_run(const struct box *box, struct test_frame *frame);
struct weir_counters box_counters(const struct box *box);

/* The path from port local_port of the box to the given host, which is from 1 to 250. */
struct weir_path box_path(int family, unsigned int host, unsigned int local_port);

struct job_shape {
	const char *name;
	int family;
	unsigned int size, payload, window, burst;
	__u32 first_seq;
	unsigned int quorum, deadline_us;
	unsigned int ifindex,
		vlan; /* where box_start_job() puts the ranks, if not on the loopback */
};

/* Adds the job if it is new, and starts a fresh run of it. Rank r is at box_path() of host r + 1.
 */
void box_start_job(const struct box *box, const struct job_shape *shape, struct run *run);
/* The steps of that. box_admit() returns a seat. */
void box_reset_job(const struct box *box, const char *name, struct run *run);
unsigned int box_admit(struct run *run, const struct job_shape *shape,
		       const struct weir_join *request, const struct weir_path *path);
void box_start_run(struct run *run, const struct job_shape *shape);
/* Gives a running job a new epoch, new tokens and fresh slots. Far quicker than a new run. */
void box_renew_run(struct run *run, __u32 first_seq, uint64_t seed);
struct session box_session(const struct run *run, unsigned int seat);
