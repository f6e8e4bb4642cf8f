// SPDX-License-Identifier: MIT
#include "lib/one_host/host_presence.h"

#include <sys/syscall.h>

#include "common/error.h"

/* The list replaces the C library's, which this thread does not need: it locks no robust mutex. */
static void beat(void *context)
{
	struct host_presence *presence = context;

	if (!presence->thread) {
		/* A sandbox may refuse this. Then a killed rank is found only by its lease. */
		syscall(SYS_set_robust_list, &presence->list, sizeof(presence->list));
		presence->thread = gettid();
		sem_post(&presence->started);
	}
	presence->own->beats++;
}

int host_presence_begin(struct host_presence *presence, const struct host_memory *memory,
			unsigned int rank)
{
	struct rank_state *own = &memory->ranks[rank];
	unsigned int before = own->thread & FUTEX_OWNER_DIED;
	int err;

	*presence = (struct host_presence){
		.own = own,
		.list = { { &presence->entry }, (char *)&own->thread - (char *)&presence->entry },
		.entry = { &presence->list.list },
	};
	sem_init(&presence->started, 0, 0);
	err = keepalive_start(&presence->keepalive, HOST_LEASE_MS, beat, presence);
	if (err) {
		presence->own = NULL;
		return err;
	}
	TEMP_FAILURE_RETRY(sem_wait(&presence->started));
	if (!atomic_compare_exchange_strong(&own->thread, &before, presence->thread))
		return fail(EBUSY, "another process has this rank");
	own->has_closed = false;
	return 0;
}

void host_presence_end(struct host_presence *presence, const struct host_memory *memory)
{
	struct rank_state *own = presence->own;

	if (own && memory->fd.open) {
		if (own->thread == (unsigned int)presence->thread) {
			own->has_closed = true;
			own->thread = FUTEX_OWNER_DIED;
		}
		keepalive_stop(&presence->keepalive);
	}
	presence->own = NULL;
}
