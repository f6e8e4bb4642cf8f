/* SPDX-License-Identifier: MIT */
/*
 * Keeps MPI's messages moving while a thread waits for Weir. MPI moves a pending send only while
 * its process is inside MPI, and the rank that a collective waits for may itself be waiting for
 * that send. The waiting thread polls MPI itself: another thread would need a higher thread level
 * than the program asked for, and that slows all of MPI's calls.
 */
#pragma once

#include <weir/weir.h>

/* All ranks call this together. */
void progress_start(void);
/* Does nothing unless it was started. */
void progress_stop(void);

/* Has MPI take in and send what it can now. */
void progress_poll(void);

/* As weir_wait(), but it polls MPI now and then. */
int progress_await(struct weir_work *work);

/* One turn of a loop that waits for another thread: polls MPI, and offers the CPU. */
void progress_yield(void);
/* The same for a join, which takes long enough to sleep. */
void progress_sleep(void);
