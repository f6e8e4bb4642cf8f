/* SPDX-License-Identifier: MIT */
/* Services: adding and deleting them, and putting a changed plan into force. */
#pragma once

#include "control/state/state.h"

/* A working copy of all that the maps hold about one service. */
struct service {
	const struct state *state;
	__u32 index;
	struct weir_service config;
	struct weir_plan plan;
	struct weir_queue queues[WEIR_MAX_QUEUES]; /* every service's */
};

#define EMPTY_PLAN ((struct weir_plan){ .groups[WEIR_DEFAULT_GROUP].name = "default" })

/* Reads all WEIR_MAX_SERVICES entries, used or not. */
int services_read(const struct state *state, struct weir_service *configs);
/* Whether a service shares the address with other boxes. */
bool services_share(const struct state *state, const struct weir_addr *addr);
int service_load(struct service *service, const struct state *state, __u32 index);
int service_find(struct service *service, const struct state *state, const char *name);

typedef void service_visitor(void *context, const struct service *service);

/* Loads each service in turn, and stops at the first that cannot be. */
int services_visit(const struct state *state, service_visitor *visit, void *context);

static inline bool service_owns(const struct service *service, unsigned int queue)
{
	return service->queues[queue].state != WEIR_QUEUE_UNUSED &&
	       service->queues[queue].service == service->index;
}

#define for_each_queue(index, service)                                      \
	for (unsigned int(index) = 0; (index) < WEIR_MAX_QUEUES; (index)++) \
		if (service_owns(service, index))

/* Puts the config, and a plan over the queues that can be used, into force in one step. */
int service_publish(struct service *service);

/* The DNS clients to trust, by this host's addresses as they are now. */
struct weir_subnets service_trusted(const struct service *service);

/* For after its queues have changed: as locals_sync(). */
int service_sync_locals(const struct service *service);

/* Fails unless the address is this host's, or shared. Not asked of one known to be absent. */
int service_check_address(const struct weir_service *config);
int service_add(struct service *service, const struct state *state,
		const struct weir_service *wanted);
int service_delete(struct service *service);
