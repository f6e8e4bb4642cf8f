// SPDX-License-Identifier: MIT
#include "lib/base/keepalive.h"

#include "common/threads.h"
#include "common/util.h"
#include "join.h"

#define BEATS_PER_LEASE 10

static void *run(void *context)
{
	struct keepalive *keepalive = context;
	struct timespec due;

	do {
		keepalive->beat(keepalive->context);
		due = to_timespec(now_ns() + keepalive->interval_ns);
	} while (sem_clockwait(&keepalive->stop, CLOCK_MONOTONIC, &due));
	return NULL;
}

int keepalive_start(struct keepalive *keepalive, unsigned int lease_ms, void (*beat)(void *),
		    void *context)
{
	keepalive->beat = beat;
	keepalive->context = context;
	keepalive->interval_ns = MIN(lease_ms / BEATS_PER_LEASE, WEIR_HEARTBEAT_MS) * NS_PER_MS;
	sem_init(&keepalive->stop, 0, 0);
	return thread_start(&keepalive->thread, "weir-heartbeat", run, keepalive);
}

void keepalive_stop(struct keepalive *keepalive)
{
	sem_post(&keepalive->stop);
	pthread_join(keepalive->thread, NULL);
}
