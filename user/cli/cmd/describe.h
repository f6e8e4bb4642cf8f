/* SPDX-License-Identifier: MIT */
/*
 * The one description of a box, from which status, top and the metrics are drawn. Its parts are
 * kept with the commands of their nouns.
 */
#pragma once

#include "cli/base/command.h"
#include "cli/base/result.h"
#include "control/service/services.h"

extern const char *const policy_names[WEIR_POLICIES], *const protocol_names[WEIR_PROTOCOL_WEIR + 1];

int describe_box(enum state_access access, json_object *result);
/*
 * For those who look again and again, and must hold nobody up: it takes no lock, and leaves out
 * notes and each queue's "outstanding" and "types". It replaces *box, also when it fails.
 */
int peek_at_box(json_object **box);

/* Also notes what is amiss with them. */
int describe_interfaces(const struct state *state, json_object *result);
int describe_jobs(const struct state *state, json_object *list);
int describe_tenants(const struct state *state, json_object *list);
int describe_queues(const struct service *service, json_object *list, bool name_service);
int describe_groups(const struct service *service, json_object *list, bool name_service);
int describe_types(const struct service *service, json_object *list, bool name_service);
/* The histogram that such a row carries, and never prints. */
const struct weir_latencies *latencies_of(json_object *type_row);
void put_percentiles(json_object *row, const struct weir_latencies *latencies);
/* Adds a row to a list that may be of several services. */
json_object *service_row(const struct service *service, json_object *list, bool name_service);
void describe_service(const struct service *service, json_object *object);

typedef int service_describer(const struct service *service, json_object *list, bool name_service);

/* Describes the named service, or all of them if name is NULL. */
int describe_each_service(const struct state *state, const char *name, service_describer *describe,
			  json_object *list);
/* The same for a command whose one optional argument names the service. */
int list_for_services(const struct args *args, service_describer *describe, json_object *list);
