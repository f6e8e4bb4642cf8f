/* SPDX-License-Identifier: MIT */
/* A thread that shows that its process runs, several times a lease, whatever the program does. */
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

int keepalive_start(struct keepalive *pulse, unsigned int lease_ms, void (*beat)(void *),
		    void *context);
/* Not in a forked child, which has no thread. */
void keepalive_stop(struct keepalive *pulse);
