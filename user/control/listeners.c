// SPDX-License-Identifier: MIT
#include "control/listeners.h"

#include <ifaddrs.h>
#include <net/if.h>

#include "control/map.h"
#include "control/route.h"

int listeners_check_free(const struct state *state, const struct weir_endpoint *endpoint)
{
	struct weir_listener listener;
	struct weir_service service;

	if (map_lookup(state->listeners, endpoint, &listener))
		return 0;
	if (listener.kind == WEIR_LISTENER_AGGREGATION ||
	    map_get(state->services, listener.service, &service))
		return fail(EADDRINUSE, "%s is the aggregation port", endpoint_text(endpoint).text);
	return fail(EADDRINUSE, "the service '%s' already listens on %s", service.name,
		    endpoint_text(endpoint).text);
}

int listeners_add_aggregation(const struct state *state, const struct weir_endpoint *endpoint)
{
	const struct weir_listener listener = { .kind = WEIR_LISTENER_AGGREGATION };

	if (listeners_check_free(state, endpoint))
		return 0;
	return map_update(state->listeners, endpoint, &listener);
}

/* An address that has moved to another host may still be routed through this one. */
static int drop_former(const struct state *state)
{
	struct weir_endpoint endpoints[WEIR_MAX_LISTENERS];
	int count = map_keys(state->listeners, endpoints, sizeof(*endpoints), WEIR_MAX_LISTENERS);
	struct weir_listener listener;
	int err = 0;

	for (int i = 0; i < count && !err; i++)
		if (!map_lookup(state->listeners, &endpoints[i], &listener) &&
		    listener.kind == WEIR_LISTENER_AGGREGATION &&
		    !route_is_local(&endpoints[i].addr))
			err = map_delete(state->listeners, &endpoints[i]);
	return err;
}

int listeners_sync_aggregation(const struct state *state, unsigned int port)
{
	struct ifaddrs *all;
	int err = drop_former(state);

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
	return err;
}
