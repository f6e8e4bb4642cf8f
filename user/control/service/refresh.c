// SPDX-License-Identifier: MIT
#include "control/service/refresh.h"

#include "control/datapath/route.h"
#include "control/service/queues.h"
#include "control/service/services.h"
#include "control/state/map.h"

/*
 * A server whose MAC address has changed gets no requests, so it has no reason to announce itself.
 * If requests went out and no reply came, this has the kernel look for it again.
 */
static void recheck_if_silent(const struct service *service, unsigned int index,
			      struct queue_watch *watch)
{
	struct weir_served served;
	struct weir_load load;

	if (map_get(service->state->served, index, &served) ||
	    map_get_locked(service->state->loads, index, &load))
		return;
	if (served_total(&served) != watch->requests[index] &&
	    load.replies == watch->replies[index])
		route_recheck(&service->queues[index].path);
	watch->requests[index] = served_total(&served);
	watch->replies[index] = load.replies;
}

static int refresh_service(struct service *service, struct queue_watch *watch)
{
	struct weir_path resolved = { 0 }; /* a server's queues come in a row, and share it */
	bool absent = !route_is_local(&service->config.listen.addr);
	const struct weir_subnets trusted = service_trusted(service);
	bool usable = false,
	     changed = absent != service->config.address_absent ||
		       memcmp(&trusted, &service->config.trusted, sizeof(trusted)) != 0;
	int err = 0;

	service->config.address_absent = absent;
	for (unsigned int i = 0; i < WEIR_MAX_QUEUES && !err; i++) {
		struct weir_path *path = &service->queues[i].path;

		if (!service_owns(service, i) || service->queues[i].kind != WEIR_QUEUE_REMOTE)
			continue;
		recheck_if_silent(service, i, watch);
		if (!addr_equal(&resolved.peer.addr, &path->peer.addr)) {
			resolved = (struct weir_path){ .peer = path->peer };
			usable = !route_resolve(service->state, &resolved);
		}
		resolved.peer = path->peer;
		if (!usable || !memcmp(path, &resolved, sizeof(resolved)))
			continue;
		*path = resolved;
		changed = true;
		err = queue_save(service, i);
	}
	return err || !changed ? err : service_publish(service);
}

int queues_refresh(const struct state *state, struct queue_watch *watch)
{
	struct weir_service configs[WEIR_MAX_SERVICES];
	int err = services_read(state, configs);
	struct service service;

	if (err)
		return err;
	for (__u32 i = 0; i < WEIR_MAX_SERVICES; i++) {
		int failure;

		if (!configs[i].protocol)
			continue;
		/* One service's failure must not leave the others' paths stale. */
		failure = service_load(&service, state, i) ?: refresh_service(&service, watch);
		err = failure ?: err;
	}
	return err;
}
