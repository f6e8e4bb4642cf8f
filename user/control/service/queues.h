/* SPDX-License-Identifier: MIT */
/* One queue's entries in the maps. */
#pragma once

#include "control/service/queue_names.h"

/* Makes an unused queue the service's. It exists once saved, and gets requests once published. */
int queue_prepare(struct service *service, unsigned int index, const struct weir_queue *queue);
int queue_save(const struct service *service, unsigned int index);

/* These change all the chosen queues in one step. chosen has WEIR_MAX_QUEUES entries. */
int queues_save(const struct service *service, const bool *chosen);
int queues_destroy(struct service *service, const bool *chosen);

static inline bool has_replicas(const struct weir_service *config)
{
	return config->replicated && config->protocol == WEIR_PROTOCOL_MEMCACHED;
}

/*
 * Sets stale and first in the queues that have never been saved. They share their server's. A new
 * server may hold anything, so it is stale until flushed, unless it is the only one. A service
 * that is not replicated has no stale queue.
 */
int queues_mark_stale(struct service *service);

/* Removes the queues of services that are gone, and all that unused queues have left. */
int queues_sweep(const struct state *state);

/* The requests that are waiting for a reply and have not timed out. */
int queue_outstanding(const struct state *state, unsigned int index);
__u64 served_total(const struct weir_served *served);
