/* SPDX-License-Identifier: MIT */
/*
 * The commands that set up a box, with a file for each noun. Such a command reads its options
 * first, so that a mistake in them needs no privileges and takes no lock. It then opens the state,
 * makes one call to user/control, and describes what is there afterwards.
 *
 * Each file also lends two things to the rest of the CLI. Its *_from_args() reads the options of
 * its "add", and serves for the noun's section of a configuration file too. Its describe_*() gives
 * the rows of its "list", which status.c joins into the one description of the box that status, top
 * and the metrics all draw on.
 */
#pragma once

#include "cli/base/command.h"
#include "control/datapath/hook.h"
#include "control/open.h"
#include "control/service/services.h"

/* The logger through which user/control adds notes to a result. */
#define AS_NOTES(result) (&(struct logger){ take_note, result })

/* The first value for a scoped_state that may reach the end of its scope without being opened. */
static inline struct state unopened_state(void)
{
	struct state state;

	state_init(&state, state_dir());
	return state;
}

/* attach.c */
int mode_from_args(const struct args *args, enum weir_mode *mode);
/* Adds a note for anything that loses or slows frames on the interfaces. */
int note_interfaces(const struct state *state, json_object *result);
/* Also adds those notes, and others about the box. */
int describe_interfaces(const struct state *state, json_object *result);

/* job.c and tenant.c */
int describe_jobs(const struct state *state, json_object *list);
int describe_tenants(const struct state *state, json_object *list);

/* service_options.c */
extern const char *const policy_names[WEIR_POLICIES], *const protocol_names[WEIR_PROTOCOL_WEIR + 1];
extern const char *const client_address_names[WEIR_CLIENT_ADDRESSES];
int service_from_args(const struct args *args, struct weir_service *config);
/* Reads only the options that can change while a service runs. What is not given stays. */
int service_settings_from_args(const struct args *args, struct weir_service *config);

/* service.c */
typedef int service_describer(const struct service *service, json_object *list);
/* Opens the state for writing, and loads the service that the first word names. */
int open_service(const struct args *args, struct state *state, struct service *service);
void describe_service(const struct service *service, json_object *object);
/* Adds a row that starts with the service's name. */
json_object *service_row(const struct service *service, json_object *list);
int describe_each_service(const struct state *state, service_describer *describe,
			  json_object *list);
/* Runs a "list" command, for the service that its first word names or else for all. */
int list_for_services(const struct args *args, service_describer *describe, json_object *list);

/* backend.c, group.c and type.c */
service_describer describe_queues, describe_groups, describe_types;
/* Adds the group to this copy of the service, and does not publish it. */
int group_from_args(const struct args *args, struct service *service);
/* The histogram that a row of describe_types() carries with it, but never prints. */
const struct weir_latencies *latencies_of(json_object *type_row);
void put_percentiles(json_object *row, const struct weir_latencies *latencies);

/*
 * status.c: the description of the box, for callers that ask again and again and so must hold
 * nobody up. It takes no lock, and leaves out the notes and each queue's "outstanding" and "types".
 * It replaces *box, even when it fails.
 */
int peek_at_box(json_object **box);
