/* SPDX-License-Identifier: MIT */
/*
 * Lets the ranks of a group agree on whether a step has succeeded, over a TCP stream from each to
 * rank 0. NCCL compares the outcome of connect() only among one node's ranks, and a job would hang
 * if some nodes went on with CollNet and others without. A rank here is the place of its handle.
 */
#pragma once

#include "nccl/tcp.h"

struct agreement {
	struct listener *listener; /* rank 0's, which has the others' streams; else NULL */
	int fd;			   /* the stream to rank 0, or -1 */
	int rank;
};

/* Waits until the streams are made. Call agreement_close() whether or not it succeeds. */
int agreement_open(struct agreement *agreement, struct listener *own, const struct device *device,
		   const struct invitation *first, int rank, int size);
/* Returns 0 if err is 0 on all ranks. Otherwise all fail, with one rank's last_error(). */
int agreement_reach(const struct agreement *agreement, int err);
void agreement_close(const struct agreement *agreement);
