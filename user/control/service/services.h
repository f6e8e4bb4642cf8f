/* SPDX-License-Identifier: MIT */
/*
 * This folder changes and watches services. Code here loads a working copy of a service (struct
 * service), changes it, and calls service_publish(). That writes the idle one of the service's two
 * plans and then switches, so the XDP program never sees half a change.
 *
 *   services     adds, publishes and deletes a service
 *   backends     adds, drains and deletes a server's queues; queue_names parses their names
 *   queues       one queue's entries in the maps
 *   groups       the groups that the user sets by hand
 *   replan       the controller's learning of costs and groups; search is its thread
 *   refresh      follows the routes and neighbours that lead to the queues
 *   probes       sends a queue a probe, and reads the answer
 *   health       sums up each queue's state in a word
 *   measures     the latencies and totals that the XDP program keeps
 */
#pragma once

#include "control/state/records.h"

#define EMPTY_PLAN ((struct weir_plan){ .groups[WEIR_DEFAULT_GROUP].name = "default" })

int service_find(struct service *service, const struct state *state, const char *name);
bool service_has_kind(const struct service *service, enum weir_queue_kind kind);

typedef void service_visitor(void *context, const struct service *service);

/* Loads each service in turn, and stops at the first that cannot be. */
int services_visit(const struct state *state, service_visitor *visit, void *context);

/* Puts the config, and a plan over the queues that can be used, into force in one step. */
int service_publish(struct service *service);

/* The DNS clients to trust, by this host's addresses as they are now. */
struct weir_subnets service_trusted(const struct service *service);

/* Calls locals_sync(), for after the service's local queues have changed. */
int service_sync_locals(const struct service *service);

/* Fails unless the listen address is this host's, or is shared with other boxes. */
int service_check_address(const struct weir_service *config);
/* Fails if service_add() would for the sake of the listen address and port. */
int service_check_listen(const struct state *state, const struct weir_service *wanted);
int service_add(struct service *service, const struct state *state,
		const struct weir_service *wanted);
int service_delete(struct service *service);
