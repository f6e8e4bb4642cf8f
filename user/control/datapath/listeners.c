// SPDX-License-Identifier: MIT
#include "control/datapath/listeners.h"

#include <ifaddrs.h>

#include "common/ranks.h"
#include "control/datapath/reserved.h"
#include "control/datapath/route.h"
#include "control/state/records.h"
#include "control/sys/sockets.h"

int listeners_check_free(const struct state *state, const struct weir_endpoint *endpoint)
{
	const struct weir_local_key local = { *endpoint, WEIR_ANY_CPU };
	struct weir_listener listener;
	struct weir_service service;
	__u32 queue;

	if (map_lookup(state->listeners, endpoint, &listener))
		return map_lookup(state->locals, &local, &queue) ?
			       0 :
			       fail(EADDRINUSE, "%s is a queue of a service",
				    endpoint_text(endpoint).text);
	if (listener.kind == WEIR_LISTENER_AGGREGATION ||
	    map_get(state->services, listener.service, &service))
		return fail(EADDRINUSE, "%s is the aggregation port", endpoint_text(endpoint).text);
	return fail(EADDRINUSE, "the service '%s' already listens on %s", service.name,
		    endpoint_text(endpoint).text);
}

static int list_endpoints(const struct state *state, struct weir_endpoint *endpoints)
{
	return map_keys(state->listeners, endpoints, sizeof(*endpoints), WEIR_MAX_LISTENERS);
}

/* weir_udp_ports has a bit for each port in use, so that XDP can pass other packets quickly. */
static int mark_port(const struct state *state, unsigned int port, bool used)
{
	__u64 word = 0, bit = 1ULL << port % 64;
	int err = map_get(state->udp_ports, port / 64, &word);

	word = used ? word | bit : word & ~bit;
	return err ?: map_set(state->udp_ports, port / 64, &word);
}

int listeners_set(const struct state *state, const struct weir_endpoint *endpoint,
		  const struct weir_listener *listener)
{
	struct weir_listener before;
	bool is_new = map_lookup(state->listeners, endpoint, &before);
	int err = mark_port(state, endpoint->port, true) ?:
			  map_update(state->listeners, endpoint, listener);

	/* If this fails, as in a container, the controller holds the ports: see reserved_keep(). */
	if (!err && is_new)
		reserved_sync(state);
	return err;
}

int listeners_delete(const struct state *state, const struct weir_endpoint *endpoint)
{
	struct weir_endpoint endpoints[WEIR_MAX_LISTENERS];
	int count, err = map_delete(state->listeners, endpoint);

	if (err)
		return err;
	reserved_sync(state);
	count = list_endpoints(state, endpoints);
	for (int i = 0; i < count; i++)
		if (endpoints[i].port == endpoint->port)
			return 0;
	return mark_port(state, endpoint->port, false);
}

int listeners_add_aggregation(const struct state *state, const struct weir_endpoint *endpoint)
{
	const struct weir_listener listener = { .kind = WEIR_LISTENER_AGGREGATION };

	if (listeners_check_free(state, endpoint))
		return 0;
	return listeners_set(state, endpoint, &listener);
}

static bool is_aggregation(const struct state *state, const struct weir_endpoint *endpoint)
{
	struct weir_listener listener;

	return !map_lookup(state->listeners, endpoint, &listener) &&
	       listener.kind == WEIR_LISTENER_AGGREGATION;
}

int listeners_check_port(const struct state *state, unsigned int port)
{
	struct weir_endpoint endpoints[WEIR_MAX_LISTENERS];
	int count = list_endpoints(state, endpoints);

	for (int i = 0; i < count; i++)
		if (endpoints[i].port == port && !is_aggregation(state, &endpoints[i]))
			return listeners_check_free(state, &endpoints[i]);
	return 0;
}

bool listeners_has_socket(const struct weir_endpoint *endpoint)
{
	scoped_fd fd = socket(addr_family(&endpoint->addr), SOCK_DGRAM | SOCK_CLOEXEC, 0);
	union socket_address address;
	socklen_t length = endpoint_to_socket(endpoint, &address);

	if (fd < 0 || !bind(fd, &address.any, length))
		return false;
	/* The controller may not bind a low port, even to try it. */
	return errno == EACCES ? sockets_open(endpoint, NULL, 0) > 0 : errno == EADDRINUSE;
}

static bool has_members(const struct state *state, const struct weir_endpoint *endpoint)
{
	struct run run;

	for (__u32 job = 0; job < WEIR_MAX_JOBS && !run_load(&run, state, job); job++)
		for_each_rank(seat, run.job.members)
			if (endpoint_equal(&run.members[seat].path.local, endpoint))
				return true;
	return false;
}

/*
 * Stops aggregating at an address that has moved to another host, since its packets may still be
 * routed through this one. An earlier controller's port stays until its last run has ended.
 */
static int drop_former(const struct state *state, unsigned int port)
{
	struct weir_endpoint endpoints[WEIR_MAX_LISTENERS];
	int count = list_endpoints(state, endpoints), err = 0;

	for (const struct weir_endpoint *one = endpoints; one < endpoints + count && !err; one++)
		if (is_aggregation(state, one) && (!route_is_local(&one->addr) ||
						   (one->port != port && !has_members(state, one))))
			err = listeners_delete(state, one);
	return err;
}

int listeners_sync_aggregation(const struct state *state, unsigned int port)
{
	struct ifaddrs *all;
	int err = drop_former(state, port);

	if (err)
		return err;
	if (getifaddrs(&all))
		return fail_errno("cannot list the host's addresses");
	for (const struct ifaddrs *one = all; one && !err; one = one->ifa_next) {
		struct weir_endpoint endpoint;

		if (!one->ifa_addr ||
		    (one->ifa_addr->sa_family != AF_INET && one->ifa_addr->sa_family != AF_INET6))
			continue;
		endpoint = endpoint_from_socket(one->ifa_addr);
		endpoint.port = port;
		if (!IN6_IS_ADDR_LINKLOCAL(&endpoint.addr) && route_is_local(&endpoint.addr))
			err = listeners_add_aggregation(state, &endpoint);
	}
	freeifaddrs(all);
	return err ?: reserved_keep(state);
}
