// SPDX-License-Identifier: MIT
/* weir service */
#include <stdio.h>

#include "cli/base/command.h"
#include "cli/cmd/describe.h"
#include "cli/cmd/options.h"
#include "common/number.h"
#include "common/subnet.h"
#include "control/datapath/listeners.h"
#include "control/open.h"
#include "plan/service/arrange.h"

const char *const protocol_names[WEIR_PROTOCOL_WEIR + 1] = {
	[WEIR_PROTOCOL_MEMCACHED] = "memcached",
	[WEIR_PROTOCOL_RAW] = "raw",
	[WEIR_PROTOCOL_DNS] = "dns",
	[WEIR_PROTOCOL_WEIR] = "weir",
};

const char *const policy_names[WEIR_POLICIES] = {
	[WEIR_POLICY_AUTO] = "auto",
	[WEIR_POLICY_HASH] = "hash",
	[WEIR_POLICY_JSQ2] = "jsq2",
	[WEIR_POLICY_PALLAS] = "pallas",
};

const char *const client_address_names[WEIR_CLIENT_ADDRESSES] = {
	[WEIR_CLIENT_HIDDEN] = "hidden",
	[WEIR_CLIENT_SOURCE] = "source",
	[WEIR_CLIENT_PROXY] = "proxy",
};

static void put_subnets(json_object *object, const char *key, const struct weir_subnets *subnets)
{
	put_text(object, key, subnets->count ? subnets_text(subnets).text : NULL);
}

static void put_field(json_object *object, const char *key, struct weir_field field)
{
	char text[sizeof("65535:65535")];

	snprintf(text, sizeof(text), "%u:%u", field.offset, field.length);
	put_text(object, key, field.length ? text : NULL);
}

void describe_service(const struct service *service, json_object *object)
{
	const struct weir_service *config = &service->config;

	put_text(object, "name", config->name);
	put_text(object, "listen", endpoint_text(&config->listen).text);
	put_text(object, "address", config->address_absent ? "absent" : "present");
	put_flag(object, "shared", config->shared);
	put_text(object, "protocol", protocol_names[config->protocol]);
	put_text(object, "policy", policy_names[config->policy]);
}

/* With all that 'weir service add' can set. */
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

int describe_each_service(const struct state *state, const char *name, service_describer *describe,
			  json_object *list)
{
	struct weir_service configs[WEIR_MAX_SERVICES];
	struct service service;
	int err;

	if (name)
		return service_find(&service, state, name) ?: describe(&service, list, true);
	err = services_read(state, configs);
	for (__u32 i = 0; i < WEIR_MAX_SERVICES && !err; i++) {
		if (!configs[i].protocol)
			continue;
		err = service_load(&service, state, i);
		/* One who peeks may find it gone. */
		if (!err && service.config.protocol)
			err = describe(&service, list, true);
	}
	return err;
}

int list_for_services(const struct args *args, service_describer *describe, json_object *list)
{
	scoped_state state;

	return state_open(&state, STATE_READ) ?:
		       describe_each_service(&state, args->count ? args->words[0] : NULL, describe,
					     list);
}

json_object *service_row(const struct service *service, json_object *list, bool name_service)
{
	json_object *row = list_object(list);

	if (name_service)
		put_text(row, "service", service->config.name);
	return row;
}

static int add(const struct args *args, json_object *result)
{
	struct weir_service config = { 0 };
	int err = service_from_args(args, &config);
	struct service service;

	if (err)
		return err;

	scoped_state state;

	err = state_open(&state, STATE_WRITE) ?: service_add(&service, &state, &config);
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
	struct service service;
	int err;

	if (!any_option_is_given(args))
		return fail_usage("give --policy, --allow, --timeout, --writes or --idempotent");

	scoped_state state;

	err = state_open(&state, STATE_WRITE) ?: service_find(&service, &state, args->words[0]);
	err = err ?: service_settings_from_args(args, &service.config);
	if (err)
		return err;
	if (arg_text(args, "policy"))
		plan_unlearn(&service.plan);
	err = service_publish(&service);
	describe_settings(&service, result);
	return err;
}

static int describe_row(const struct service *service, json_object *list, bool name_service)
{
	json_object *row = list_object(list);

	(void)name_service;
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
	int err = state_open(&state, STATE_WRITE) ?: service_find(&service, &state, args->words[0]);

	put_text(result, "deleted", args->words[0]);
	return err ?: service_delete(&service);
}

/* Those that can change while the service runs. */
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
		.min_words = 1,
		.max_words = 1,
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
		.min_words = 1,
		.max_words = 1,
		.options = { SETTINGS },
		.run = set,
	},
	{ .name = "service list", .usage = "", .summary = "List the services", .run = list },
	{
		.name = "service del",
		.usage = "SERVICE",
		.summary = "Delete a service, with its backends and groups",
		.min_words = 1,
		.max_words = 1,
		.run = del,
	},
	{ 0 },
};
