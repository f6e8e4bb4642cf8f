/* SPDX-License-Identifier: MIT */
/* Services: adding and deleting them, and putting a changed plan into force. */
#pragma once

#include "control/state/records.h"

#define EMPTY_PLAN ((struct weir_plan){ .groups[WEIR_DEFAULT_GROUP].name = "default" })

int service_find(struct service *service, const struct state *state, const char *name);

typedef void service_visitor(void *context, const struct service *service);

/* Loads each service in turn, and stops at the first that cannot be. */
int services_visit(const struct state *state, service_visitor *visit, void *context);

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
