// SPDX-License-Identifier: MIT
/* Reads a service's options, for 'weir service' and for a configuration file. */
#include "cli/cmd/cmd.h"
#include "common/number.h"
#include "common/subnet.h"
#include "control/service/groups.h"
#include "memcached_types.h"
#include "rpc_wire.h"

#define MAX_TIMEOUT_MS (10 * 60 * 1000)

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

static int parse_field(const struct args *args, const char *name, struct weir_field *field)
{
	const char *text = arg_text(args, name);
	uint64_t offset, length;
	char copy[32], *colon;

	if (!text)
		return 0;
	snprintf(copy, sizeof(copy), "%s", text);
	colon = strchr(copy, ':');
	if (colon)
		*colon = '\0';
	if (!colon || !parse_number(colon + 1, 1, WEIR_MAX_FIELD_LEN, &length) ||
	    !parse_number(copy, 0, WEIR_MAX_FIELD_END - length, &offset))
		return fail_usage(
			"--%s takes OFFSET:LEN, with LEN from 1 to %d and within the first %d bytes; not '%s'",
			name, WEIR_MAX_FIELD_LEN, WEIR_MAX_FIELD_END, text);
	*field = (struct weir_field){ offset, length };
	return 0;
}

static int parse_raw_fields(const struct args *args, struct weir_service *config)
{
	const struct weir_field *type = &config->type_at, *id = &config->id_at;
	int err = arg_required(args, "type-at") ?: arg_required(args, "id-at");

	err = err ?: parse_field(args, "type-at", &config->type_at);
	err = err ?: parse_field(args, "id-at", &config->id_at);
	config->reply_id_at = config->id_at;
	err = err ?: parse_field(args, "reply-id-at", &config->reply_id_at);
	if (err)
		return err;
	if (type->offset < id->offset + id->length && id->offset < type->offset + type->length)
		return fail_usage("--type-at and --id-at overlap, and Weir rewrites the id");
	if (config->reply_id_at.length != id->length)
		return fail_usage("--reply-id-at must be as long as --id-at");
	return 0;
}

static int parse_protocol(const struct args *args, struct weir_service *config)
{
	int err = arg_required(args, "protocol");

	if (!err)
		err = arg_choice(args, "protocol", protocol_names, ARRAY_SIZE(protocol_names),
				 &config->protocol);
	if (err)
		return err;
	if (config->protocol == WEIR_PROTOCOL_RAW)
		return parse_raw_fields(args, config);
	if (arg_text(args, "type-at") || arg_text(args, "id-at") || arg_text(args, "reply-id-at"))
		return fail_usage("--type-at, --id-at and --reply-id-at are for --protocol raw");
	/* DNS has its id in the same place as memcached. */
	config->id_at = (struct weir_field){ 0, MEMCACHED_ID_LEN };
	if (config->protocol == WEIR_PROTOCOL_WEIR) {
		config->type_at = (struct weir_field){ offsetof(struct weir_rpc_hdr, type), 1 };
		config->id_at = (struct weir_field){ offsetof(struct weir_rpc_hdr, id), 4 };
	}
	config->reply_id_at = config->id_at;
	return 0;
}

/*
 * Sets marks, which has an entry for each type, from a list of types or "none". wide_types, unless
 * it is NULL, gets the values of the raw types that were too large to be their own index.
 */
static int parse_types(const char *list, const struct weir_service *config, __u8 *marks,
		       __u64 *wide_types)
{
	struct service unsaved = { .config = *config };
	bool chosen[WEIR_MAX_TYPES] = { false };
	int err =
		strcasecmp(list, "none") != 0 ? as_usage(types_select(&unsaved, list, chosen)) : 0;

	memcpy(marks, chosen, sizeof(chosen));
	if (wide_types)
		memcpy(wide_types, unsaved.plan.wide_types, sizeof(unsaved.plan.wide_types));
	return err;
}

static int parse_idempotent(const struct args *args, struct weir_service *config)
{
	const char *list = arg_text(args, "idempotent");

	if (list && config->protocol != WEIR_PROTOCOL_WEIR)
		return fail_usage(
			"--idempotent is for --protocol weir, whose servers can decline a clone");
	return list ? parse_types(list, config, config->idempotent, NULL) : 0;
}

static int parse_writes(const struct args *args, struct weir_service *config)
{
	const char *list = arg_text(args, "writes");
	int err;

	if (!list)
		return 0;
	if (config->protocol != WEIR_PROTOCOL_RAW)
		return fail_usage(
			"--writes is for --protocol raw; Weir knows which of memcached's requests write");
	err = parse_types(list, config, config->writes, config->wide_writes);
	if (err || !memchr(config->writes, true, sizeof(config->writes)))
		return err;
	if (config->id_at.length == 1)
		return fail_usage(
			"--writes needs an id of at least 2 bytes, so that one client's requests can share a port");
	return 0;
}

static int parse_allow(const struct args *args, struct weir_service *config)
{
	const char *list = arg_text(args, "allow");
	int err = list ? subnets_parse(list, &config->allow) : 0;

	return err ? fail_usage("--allow: %s", last_error()) : 0;
}

static int parse_timeout(const struct args *args, struct weir_service *config)
{
	uint64_t ns = 0;
	int err = arg_duration(args, "timeout", &ns);

	if (err || !arg_text(args, "timeout"))
		return err;
	if (ns < NS_PER_MS || ns > MAX_TIMEOUT_MS * NS_PER_MS)
		return fail_usage("--timeout takes a time from 1ms to 10min, not '%s'",
				  arg_text(args, "timeout"));
	/* The default is kept as 0, so that a file which spells it out asks for no change. */
	config->timeout_ms = 0;
	if (ns != weir_timeout_ns(config))
		config->timeout_ms = ns / NS_PER_MS;
	return 0;
}

static int parse_requests(const struct args *args, struct weir_service *config)
{
	unsigned int wanted = 0, size = WEIR_TABLE_SIZE;
	int err = arg_number(args, "requests", 1, WEIR_MAX_REQUESTS, &wanted);

	if (err || !wanted)
		return err;
	while (size < wanted)
		size *= 2;
	if (size > WEIR_TABLE_SIZE && config->id_at.length == 1)
		return fail_usage("--requests takes at most %d with an id of 1 byte",
				  WEIR_TABLE_SIZE);
	if (size != weir_table_pages(config) * WEIR_TABLE_SIZE)
		config->requests = size;
	return 0;
}

int service_settings_from_args(const struct args *args, struct weir_service *config)
{
	int err = arg_choice(args, "policy", policy_names, WEIR_POLICIES, &config->policy);

	err = err ?: parse_allow(args, config);
	err = err ?: parse_timeout(args, config);
	err = err ?: parse_writes(args, config);
	return err ?: parse_idempotent(args, config);
}

static int parse_listen(const struct args *args, struct weir_endpoint *listen)
{
	int err = as_usage(endpoint_parse(arg_text(args, "listen"), 0, listen, NULL));

	if (!err && addr_is_loopback(&listen->addr))
		return fail_usage(
			"XDP never sees traffic to %s; listen on an address that clients can reach",
			addr_text(&listen->addr).text);
	return err;
}

int service_from_args(const struct args *args, struct weir_service *config)
{
	int err =
		as_usage(name_copy(config->name, sizeof(config->name), args->words[0], "service"));

	err = err ?: arg_required(args, "listen");
	err = err ?: parse_protocol(args, config);
	err = err ?: service_settings_from_args(args, config);
	err = err ?: parse_requests(args, config);
	if (!err)
		err = arg_choice(args, "client-address", client_address_names,
				 WEIR_CLIENT_ADDRESSES, &config->client_address);
	err = err ?: parse_listen(args, &config->listen);
	config->replicated = !err && arg_text(args, "replicated");
	config->shared = !err && arg_text(args, "shared");
	return err;
}
