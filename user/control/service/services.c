// SPDX-License-Identifier: MIT
#include "control/service/services.h"

#include <sodium.h>

#include "common/auth.h"
#include "common/subnet.h"
#include "control/datapath/egress.h"
#include "control/datapath/listeners.h"
#include "control/datapath/locals.h"
#include "control/datapath/offload.h"
#include "control/datapath/route.h"
#include "control/service/measures.h"
#include "control/service/queues.h"
#include "control/state/inner_maps.h"
#include "control/state/map.h"
#include "plan/service/arrange.h"

int service_find(struct service *service, const struct state *state, const char *name)
{
	struct weir_service configs[WEIR_MAX_SERVICES];
	int err = services_read(state, configs);

	if (err)
		return err;
	for (__u32 i = 0; i < WEIR_MAX_SERVICES; i++)
		if (configs[i].protocol && !strcmp(configs[i].name, name))
			return service_load(service, state, i);
	return fail(ENOENT, "there is no service '%s'; 'weir service list' shows them", name);
}

int services_visit(const struct state *state, service_visitor *visit, void *context)
{
	struct service service;
	int err = 0;

	for_each_service(&service, state, err)
		visit(context, &service);
	return err;
}

bool service_has_kind(const struct service *service, enum weir_queue_kind kind)
{
	for_each_queue(i, service)
		if (service->queues[i].kind == kind)
			return true;
	return false;
}

static int prepare_cloning(const struct service *service)
{
	int err = 0;

	if (!memchr(service->config.idempotent, true, sizeof(service->config.idempotent)))
		return 0;
	for (unsigned int i = 0, last = 0; i < service->plan.count && !err; i++) {
		__u32 ifindex = service->queues[service->plan.order[i]].path.ifindex;

		if (ifindex != last)
			err = egress_add_twins(service->state, ifindex);
		last = ifindex;
	}
	return err;
}

/* Gives the service its map in outer, unless it has one. */
static int provide_inner_map(const struct service *service, int outer,
			     const struct inner_spec *spec)
{
	scoped_fd map = -1;
	__u32 id;

	if (!map_get(outer, service->index, &id))
		return 0;
	map = inner_create(service->state, spec);
	return map < 0 ? map : inner_put(service->state, outer, service->index, map);
}

/* Only requests of several parts, and those to local queues, are found by their clients' ids. */
static int prepare_request_ids(const struct service *service)
{
	static const struct inner_spec spec = {
		.type = BPF_MAP_TYPE_LRU_HASH,
		.name = "weir_placed",
		.key = INNER_STRUCT(weir_placement_key),
		.value = INNER_STRUCT(weir_placement),
		.entries = WEIR_MAX_REQUEST_IDS,
	};
	bool needed = service->plan.count &&
		      (service->config.protocol == WEIR_PROTOCOL_WEIR ||
		       weir_is_local(service->queues[service->plan.order[0]].kind));

	return needed ? provide_inner_map(service, service->state->placements, &spec) : 0;
}

static int prepare_ordering(const struct service *service)
{
	static const struct inner_spec spec = {
		.type = BPF_MAP_TYPE_ARRAY,
		.name = "weir_pending",
		.key = { "unsigned int", sizeof(__u32) },
		.value = INNER_STRUCT(weir_client),
		.entries = WEIR_CLIENT_ENTRIES,
	};

	return service->config.keeps_order ?
		       provide_inner_map(service, service->state->clients, &spec) :
		       0;
}

struct weir_subnets service_trusted(const struct service *service)
{
	const struct weir_service *config = &service->config;
	struct weir_subnets trusted = { 0 };

	if (config->protocol != WEIR_PROTOCOL_DNS || !config->hides_clients)
		return trusted;
	if (config->allow.count)
		return config->allow;
	for_each_queue(i, service) {
		const struct weir_addr *server = &service->queues[i].path.peer.addr;

		if (trusted.count < WEIR_MAX_SUBNETS && !subnets_hold(&trusted, server))
			trusted.at[trusted.count++] = route_subnet_of(server);
	}
	return trusted;
}

/* Fills in what follows from the queues, so that the programs need not work it out. */
static void derive_settings(struct service *service)
{
	struct weir_service *config = &service->config;
	const struct weir_queue *first = NULL;

	config->keeps_order = config->protocol == WEIR_PROTOCOL_MEMCACHED ||
			      memchr(config->writes, true, sizeof(config->writes));
	config->copies_writes = false;
	for_each_queue(i, service) {
		first = first ?: &service->queues[i];
		config->copies_writes |=
			has_replicas(config) && service->queues[i].server != first->server;
	}
	config->hides_clients = config->client_address == WEIR_CLIENT_HIDDEN && first &&
				first->kind == WEIR_QUEUE_REMOTE;
	config->trusted = service_trusted(service);
}

static int put_in_force(const struct service *service, const struct weir_service *config)
{
	/* A passive listener leaves requests to the kernel. So a server on this host keeps them
	 * while no queue would take them; but not a replica, which alone would get the writes. */
	bool passive = (config->address_absent && !config->shared) ||
		       service_has_kind(service, WEIR_QUEUE_RECEIVE) ||
		       (!service->plan.count && !config->copies_writes &&
			listeners_has_socket(&config->listen));
	const struct weir_listener listener = { passive ? WEIR_LISTENER_PASSIVE :
							  WEIR_LISTENER_SERVICE,
						service->index };
	int err = map_set(service->state->services, service->index, config);

	if (!err && config->protocol)
		err = listeners_set(service->state, &config->listen, &listener);
	return err ?: offload_sync(service->state);
}

int service_publish(struct service *service)
{
	bool in_use[WEIR_MAX_QUEUES];
	struct weir_service before;
	struct weir_plan former;
	int err = map_get(service->state->plans, service_plan_index(service), &former);

	for (unsigned int i = 0; i < WEIR_MAX_QUEUES; i++) {
		const struct weir_queue *queue = &service->queues[i];

		in_use[i] = service_owns(service, i) && queue->state == WEIR_QUEUE_ACTIVE &&
			    !queue->stale &&
			    (queue->path.ifindex || queue->kind != WEIR_QUEUE_REMOTE);
		if (!service_owns(service, i))
			service->plan.queue_group[i] = WEIR_DEFAULT_GROUP;
	}
	plan_arrange(&service->plan, in_use);
	derive_settings(service);
	service->config.plan ^= 1;
	service->config.generation++;
	err = err ?: map_get(service->state->services, service->index, &before);
	err = err ?: prepare_cloning(service);
	err = err ?: prepare_request_ids(service);
	err = err ?: prepare_ordering(service);
	err = err ?: map_set(service->state->plans, service_plan_index(service), &service->plan);
	if (err)
		return err;
	err = put_in_force(service, &service->config);
	if (err)
		put_in_force(service, &before);
	return err ?: service_retire_types(service, &former);
}

int service_check_address(const struct weir_service *config)
{
	const struct weir_endpoint *listen = &config->listen;
	size_t length;
	const void *bytes = addr_bytes(&listen->addr, &length);

	if (!memcmp(bytes, &in6addr_any, length) || addr_is_multicast(&listen->addr))
		return fail(EADDRNOTAVAIL,
			    "%s is not an address of this host; pick one from 'ip address'",
			    addr_text(&listen->addr).text);
	if (!config->shared && !route_is_local(&listen->addr))
		return fail(
			EADDRNOTAVAIL,
			"%s is not an address of this host; pick one from 'ip address', add it there, or, if another box holds it for now, give --shared ('shared = yes' in a file)",
			addr_text(&listen->addr).text);
	return 0;
}

int service_check_listen(const struct state *state, const struct weir_service *wanted)
{
	int err = state_check_namespace(state);

	err = err ?: wanted->address_absent ? 0 : service_check_address(wanted);
	return err ?: listeners_check_free(state, &wanted->listen);
}

int service_add(struct service *service, const struct state *state,
		const struct weir_service *wanted)
{
	struct weir_service configs[WEIR_MAX_SERVICES];
	int err = services_read(state, configs);
	__u32 index = 0;

	if (err)
		return err;
	if (!service_find(service, state, wanted->name))
		return fail(EEXIST, "the service '%s' already exists", wanted->name);
	while (index < WEIR_MAX_SERVICES && configs[index].protocol)
		index++;
	if (index == WEIR_MAX_SERVICES)
		return fail(ENOSPC, "there are already %d services, which is the most; delete one",
			    WEIR_MAX_SERVICES);
	err = service_check_listen(state, wanted) ?: auth_init();
	err = err ?: service_load(service, state, index);
	if (err)
		return err;

	service->config = *wanted;
	service->config.address_absent = !route_is_local(&wanted->listen.addr);
	randombytes_buf(service->config.secret, sizeof(service->config.secret));
	service->plan = EMPTY_PLAN;
	err = service_clear_measures(service) ?: service_publish(service);
	if (err)
		service_delete(service);
	return err;
}

int service_sync_locals(const struct service *service)
{
	/* The copy shares the descriptors, and takes the changed settings. */
	struct state state = *service->state;

	return map_get(state.config, 0, &state.settings) ?: locals_sync(&state);
}

int service_delete(struct service *service)
{
	static const struct weir_service none;
	int err = listeners_delete(service->state, &service->config.listen);

	/* The service is gone with this write. */
	err = err ?: put_in_force(service, &none);
	err = err ?: queues_sweep(service->state);
	err = err ?: service_sync_locals(service);
	return MIN(err, 0);
}
