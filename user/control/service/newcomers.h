/* SPDX-License-Identifier: MIT */
/* The queues that join a replicated service, whose servers may hold anything. */
#pragma once

#include "control/service/services.h"

static inline bool has_replicas(const struct weir_service *config)
{
	return config->replicated && config->protocol == WEIR_PROTOCOL_MEMCACHED;
}

/*
 * Makes the queues that are yet to be saved for the first time as stale as their server. A new
 * server is stale, until the controller has flushed it, unless it is the only one. A service that
 * is not replicated, or no longer, has no stale queue.
 */
int newcomers_mark(struct service *service);
