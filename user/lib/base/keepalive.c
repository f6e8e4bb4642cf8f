// SPDX-License-Identifier: MIT
#include "lib/base/keepalive.h"

#include "common/threads.h"
#include "common/util.h"
#include "join.h"

#define BEATS_PER_LEASE 10

static void *run(void *context)
{
	struct keepalive *pulse = context;
	struct timespec due;

	do {
		pulse->beat(pulse->context);
		due = to_timespec(now_ns() + pulse->interval_ns);
	} while (sem_clockwait(&pulse->stop, CLOCK_MONOTONIC, &due));
	return NULL;
}

int keepalive_start(struct keepalive *pulse, unsigned int lease_ms, void (*beat)(void *),
		    void *context)
{
	pulse->beat = beat;
	pulse->context = context;
	pulse->interval_ns = MIN(lease_ms / BEATS_PER_LEASE, WEIR_HEARTBEAT_MS) * NS_PER_MS;
	sem_init(&pulse->stop, 0, 0);
	return thread_start(&pulse->thread, "weir-heartbeat", run, pulse);
}

void keepalive_stop(struct keepalive *pulse)
{
	sem_post(&pulse->stop);
	pthread_join(pulse->thread, NULL);
}
