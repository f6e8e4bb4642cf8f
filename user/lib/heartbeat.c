// SPDX-License-Identifier: MIT
#include "lib/heartbeat.h"

#include "common/threads.h"
#include "common/util.h"
#include "join.h"

#define BEATS_PER_LEASE 10
#define ABORT_COPIES	3

static void send_beat(struct heartbeat *heartbeat)
{
	struct weir_trouble trouble = heartbeat->trouble;
	bool well = trouble.cause == WEIR_CAUSES;
	struct weir_hdr hdr;

	packet_init(&hdr, &heartbeat->session, well ? WEIR_KIND_HEARTBEAT : WEIR_KIND_ABORT);
	if (well)
		hdr.meta.settled = heartbeat->settled;
	else
		hdr.meta.trouble = trouble;
	packet_seal(&hdr, sizeof(hdr));
	link_send_one(heartbeat->link, &hdr, sizeof(hdr));
}

static void *beat(void *context)
{
	struct heartbeat *heartbeat = context;
	struct timespec due;

	do {
		send_beat(heartbeat);
		due = to_timespec(now_ns() + heartbeat->interval_ns);
	} while (sem_clockwait(&heartbeat->stop, CLOCK_MONOTONIC, &due));
	return NULL;
}

int heartbeat_start(struct heartbeat *heartbeat, const struct link *link,
		    const struct session *session)
{
	heartbeat->link = link;
	heartbeat->interval_ns =
		MIN(session->lease_ms / BEATS_PER_LEASE, WEIR_HEARTBEAT_MS) * NS_PER_MS;
	heartbeat->session = *session;
	heartbeat->trouble = (struct weir_trouble){ .cause = WEIR_CAUSES };
	sem_init(&heartbeat->stop, 0, 0);
	return thread_start(&heartbeat->thread, "weir-heartbeat", beat, heartbeat);
}

void heartbeat_report(struct heartbeat *heartbeat, struct weir_trouble trouble)
{
	heartbeat->trouble = trouble;
	for (int i = 0; i < ABORT_COPIES; i++)
		send_beat(heartbeat);
}

void heartbeat_stop(struct heartbeat *heartbeat)
{
	/* A forked child has no thread. */
	if (link_is_inherited(heartbeat->link))
		return;
	sem_post(&heartbeat->stop);
	pthread_join(heartbeat->thread, NULL);
}
