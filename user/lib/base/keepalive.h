/* SPDX-License-Identifier: MIT */
/*
 * A thread that calls beat() several times in each lease. It shows others that this process still
 * runs, even while the program computes for a long time between calls.
 */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>

struct keepalive {
	void (*beat)(void *context);
	void *context;
	uint64_t interval_ns;
	sem_t stop;
	pthread_t thread;
};

int keepalive_start(struct keepalive *keepalive, unsigned int lease_ms, void (*beat)(void *),
		    void *context);
/* Do not call this in a forked child, which has no such thread. */
void keepalive_stop(struct keepalive *keepalive);
