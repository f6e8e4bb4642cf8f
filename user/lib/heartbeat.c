// SPDX-License-Identifier: MIT
#include "lib/heartbeat.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "common/error.h"
#include "common/util.h"
#include "join.h"
#include "lib/threads.h"

#define BEATS_PER_LEASE 10
#define ABORT_COPIES	3

static void *beat(void *context)
{
	struct heartbeat *heartbeat = context;
	struct pollfd stop = { heartbeat->stop_fd, POLLIN, 0 };

	do
		link_send_one(heartbeat->link,
			      heartbeat->aborted ? &heartbeat->abort : &heartbeat->alive,
			      sizeof(struct weir_hdr));
	while (poll(&stop, 1, heartbeat->interval_ms) <= 0);
	return NULL;
}

static void build(struct weir_hdr *hdr, const struct session *session, enum weir_kind kind)
{
	packet_init(hdr, session, kind);
	packet_seal(hdr, sizeof(*hdr));
}

int heartbeat_start(struct heartbeat *heartbeat, const struct link *link,
		    const struct session *session)
{
	int err;

	heartbeat->link = link;
	heartbeat->interval_ms = MIN(session->lease_ms / BEATS_PER_LEASE, WEIR_HEARTBEAT_MS);
	build(&heartbeat->alive, session, WEIR_KIND_HEARTBEAT);
	build(&heartbeat->abort, session, WEIR_KIND_ABORT);
	heartbeat->stop_fd = eventfd(0, EFD_CLOEXEC);
	if (heartbeat->stop_fd < 0)
		return fail_errno("cannot make an eventfd");

	err = thread_start(&heartbeat->thread, "weir-heartbeat", beat, heartbeat);
	if (err)
		close(heartbeat->stop_fd);
	return err;
}

void heartbeat_abort(struct heartbeat *heartbeat)
{
	heartbeat->aborted = true;
	for (int i = 0; i < ABORT_COPIES; i++)
		link_send_one(heartbeat->link, &heartbeat->abort, sizeof(heartbeat->abort));
}

void heartbeat_stop(struct heartbeat *heartbeat)
{
	/* A forked child has no thread, and the eventfd would stop its parent's. */
	if (!link_is_inherited(heartbeat->link)) {
		eventfd_write(heartbeat->stop_fd, 1);
		pthread_join(heartbeat->thread, NULL);
	}
	close(heartbeat->stop_fd);
}
