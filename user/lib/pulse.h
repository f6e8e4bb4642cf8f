/* SPDX-License-Identifier: MIT */
/* A thread that shows that its process runs, several times a lease, whatever the program does. */
#ifndef WEIR_LIB_PULSE_H
#define WEIR_LIB_PULSE_H

#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>

struct pulse {
	void (*beat)(void *context);
	void *context;
	uint64_t interval_ns;
	sem_t stop;
	pthread_t thread;
};

int pulse_start(struct pulse *pulse, unsigned int lease_ms, void (*beat)(void *), void *context);
/* Not in a forked child, which has no thread. */
void pulse_stop(struct pulse *pulse);

#endif
