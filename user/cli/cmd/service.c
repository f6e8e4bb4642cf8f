// SPDX-License-Identifier: MIT
/* weir service */
#include "cli/cmd/cmd.h"
#include "common/number.h"
#include "common/subnet.h"
#include "control/attach/modes.h"
#include "control/datapath/listeners.h"
#include "plan/service/arrange.h"

static void put_subnets(json_object *object, const char *key, const struct weir_subnets *subnets)
{
	put_text(object, key, subnets->count ? subnets_text(subnets).text : NULL);
}

static void put_field(json_object *object, const char *key, struct weir_field field)
{
	if (field.length)
		put_format(object, key, "%u:%u", field.offset, field.length);
	else
		put_text(object, key, NULL);
}

void describe_service(const struct service *service, json_object *object)
{
	const struct weir_service *config = &service->config;

	put_text(object, "name", config->name);
	put_endpoint(object, "listen", &config->listen);
	put_text(object, "address", config->address_absent ? "absent" : "present");
	put_flag(object, "shared", config->shared);
	put_text(object, "protocol", protocol_names[config->protocol]);
	put_text(object, "policy", policy_names[config->policy]);
}

/* Describes the service with all that 'weir service add' can set. */
static void describe_settings(const struct service *service, json_object *row)
{
	describe_service(service, row);
	put_field(row, "type_at", service->config.type_at);
	put_field(row, "id_at", service->config.id_at);
	put_field(row, "reply_id_at", service->config.reply_id_at);
	put_flag(row, "replicated", service->config.replicated);
	put_text(row, "client_address", client_address_names[service->config.client_address]);
	put_subnets(row, "allow", &service->config.allow);
	put_subnets(row, "trusted", &service->config.trusted);
	put_text(row, "timeout", duration_text(weir_timeout_ns(&service->config)).text);
	put_number(row, "requests", (uint64_t)weir_table_pages(&service->config) * WEIR_TABLE_SIZE);
}

int open_service(const struct args *args, struct state *state, struct service *service)
{
	return state_open(state, STATE_WRITE) ?: service_find(service, state, args->words[0]);
}

int describe_each_service(const struct state *state, service_describer *describe, json_object *list)
{
	struct service service;
	int err = 0;

	/* A caller without the lock may find that a service has just been deleted. */
	for_each_service(&service, state, err)
		if (service.config.protocol)
			err = describe(&service, list);
	return err;
}

int list_for_services(const struct args *args, service_describer *describe, json_object *list)
{
	struct service service;
	scoped_state state;
	int err = state_open(&state, STATE_READ);

	if (err || !args->count)
		return err ?: describe_each_service(&state, describe, list);
	return service_find(&service, &state, args->words[0]) ?: describe(&service, list);
}

json_object *service_row(const struct service *service, json_object *list)
{
	json_object *row = list_object(list);

	put_text(row, "service", service->config.name);
	return row;
}

/* The interfaces change over to XDP, so whatever can be refused is refused before that. */
static int add_first(struct service *service, struct state *state,
		     const struct weir_service *config, json_object *result)
{
	int err = service_check_listen(state, config) ?: modes_check_all_serving(state);

	if (err)
		return err;
	err = modes_before_services(state, true, AS_NOTES(result));
	err = modes_after_services(state, err ?: service_add(service, state, config), NULL);
	return err ?: note_interfaces(state, result);
}

static int add(const struct args *args, json_object *result)
{
	scoped_state state = unopened_state();
	struct weir_service config = { 0 };
	struct service service = { 0 };
	int err = service_from_args(args, &config) ?: state_open(&state, STATE_WRITE);

	if (!err)
		err = services_exist(&state) ? service_add(&service, &state, &config) :
					       add_first(&service, &state, &config, result);
	if (err)
		return err;
	describe_service(&service, result);
	if (listeners_has_socket(&config.listen))
		put_note(
			result,
			"a program on this host uses that UDP port, and gets what arrives for it on attached interfaces only until the service has a backend");
	return 0;
}

static bool any_option_is_given(const struct args *args)
{
	for (int i = 0; i < MAX_OPTIONS; i++)
		if (args->values[i])
			return true;
	return false;
}

static int set(const struct args *args, json_object *result)
{
	scoped_state state = unopened_state();
	struct service service;
	int err;

	if (!any_option_is_given(args))
		return fail_usage("give --policy, --allow, --timeout, --writes or --idempotent");
	err = open_service(args, &state, &service);
	err = err ?: service_settings_from_args(args, &service.config);
	if (err)
		return err;
	if (arg_text(args, "policy"))
		plan_unlearn(&service.plan);
	err = service_publish(&service);
	describe_settings(&service, result);
	return err;
}

static int describe_row(const struct service *service, json_object *list)
{
	json_object *row = list_object(list);

	describe_settings(service, row);
	put_number(row, "queues_in_use", service->plan.count);
	return 0;
}

static int list(const struct args *args, json_object *result)
{
	return list_for_services(args, describe_row, put_list(result, "services"));
}

static int del(const struct args *args, json_object *result)
{
	struct service service;
	scoped_state state;
	int err = open_service(args, &state, &service);

	put_text(result, "deleted", args->words[0]);
	err = err ?: modes_before_services(&state, false, NULL);
	return err ?: modes_after_services(&state, service_delete(&service), AS_NOTES(result));
}

/* The options that can change while the service runs. */
/* clang-format off */
#define SETTINGS \
	{ "policy", "POLICY", "auto (the default), pallas, jsq2 or hash", 0 }, \
	{ "allow", "CIDR,...", "clients that skip the firewall, and for dns may recurse, transfer and update; or none", 0 }, \
	{ "timeout", "TIME", "how long a reply is waited for (default 2s; 15s for dns)", 0 }, \
	{ "writes", "TYPE,...", "raw: types that change data, and so keep their client's order; or none", 0 }, \
	{ "idempotent", "TYPE,...", "weir: types that may be cloned in a burst, or none", 0 }
/* clang-format on */

const struct command service_commands[] = {
	{
		.name = "service add",
		.usage = "SERVICE --listen ADDR:PORT --protocol weir|memcached|dns|raw [--policy POLICY]",
		.summary = "Take over a UDP port of this host for a service",
		.details = "For raw, --type-at and --id-at say where two big-endian numbers are in a request's\n"
			   "payload. The server must copy the id into its replies.",
		.words = { 1, 1 },
		.options = {
			{ "listen", "ADDR:PORT", "where clients send: any address of this host", 0 },
			{ "protocol", "PROTOCOL", "weir, memcached, dns or raw", 0 },
			SETTINGS,
			{ "requests", "N", "how many may be unanswered on each queue (default 4096; 16384 for dns)", 0 },
			{ "client-address", "WAY", "how servers learn it: hidden (the default), source or proxy", 0 },
			{ "type-at", "OFFSET:LEN", "raw: the request's type", 0 },
			{ "id-at", "OFFSET:LEN", "raw: the request's id", 0 },
			{ "reply-id-at", "OFFSET:LEN", "raw: the id in a reply, if it is elsewhere", 0 },
			{ "replicated", NULL, "memcached: copy writes to several servers", 0 },
			{ "shared", NULL, "other boxes have the address too, by VRRP or ECMP", 0 },
		},
		.run = add,
	},
	{
		.name = "service set",
		.usage = "SERVICE [--policy POLICY] [--allow CIDR,...] [--timeout TIME]",
		.summary = "Change a running service's settings",
		.details = "For the other options of 'weir service add', change them in a file for 'weir apply',\n"
			   "or delete the service and add it again.",
		.words = { 1, 1 },
		.options = { SETTINGS },
		.run = set,
	},
	{ .name = "service list", .usage = "", .summary = "List the services", .run = list },
	{
		.name = "service del",
		.usage = "SERVICE",
		.summary = "Delete a service, with its backends and groups",
		.words = { 1, 1 },
		.run = del,
	},
	{ 0 },
};
