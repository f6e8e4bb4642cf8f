// SPDX-License-Identifier: MIT
#include "control/backends.h"

#include "common/number.h"
#include "control/offload.h"
#include "control/queues.h"
#include "control/route.h"

#define RESOLVE_PATIENCE_NS (1500 * NS_PER_MS)
#define RESOLVE_POLL_MS	    5
/* Time for the rest of a reply of several datagrams. */
#define SETTLE_MS 20

int backend_parse(const char *text, struct backend *backend)
{
	uint64_t first, last;

	*backend = (struct backend){ 0 };
	if (!strncmp(text, RECEIVE_QUEUE_PREFIX, strlen(RECEIVE_QUEUE_PREFIX))) {
		if (!parse_range(text + strlen(RECEIVE_QUEUE_PREFIX), 0, WEIR_HW_MAX_QUEUES - 1,
				 &first, &last))
			return fail(EINVAL,
				    "'%s' is no range of receive queues: they go from 0 to %d",
				    text, WEIR_HW_MAX_QUEUES - 1);
		*backend = (struct backend){ { .port = first }, last, true };
		return 0;
	}
	return endpoint_parse(text, 0, &backend->first, &backend->last_port);
}

/* Returns the queue's index, or -1. */
static int find_queue(const struct service *service, const struct weir_addr *addr,
		      unsigned int port)
{
	const struct weir_endpoint peer = { *addr, port };

	for (int i = 0; i < WEIR_MAX_QUEUES; i++)
		if (service_owns(service, i) &&
		    endpoint_equal(&service->queues[i].path.peer, &peer))
			return i;
	return -1;
}

int backend_select(const struct service *service, const struct backend *backend, bool *chosen)
{
	for (struct weir_endpoint peer = backend->first; peer.port <= backend->last_port;
	     peer.port++) {
		int index = find_queue(service, &peer.addr, peer.port);

		if (index < 0)
			return fail(
				ENOENT,
				"%s is no queue of the service '%s'; 'weir backend list' shows them",
				queue_text(&(struct weir_queue){ .receive_queue =
									 backend->receive_queues,
								 .path.peer = peer })
					.text,
				service->config.name);
		chosen[index] = true;
	}
	return 0;
}

static bool covers(const struct backend *backend, const struct weir_endpoint *peer)
{
	return addr_equal(&peer->addr, &backend->first.addr) && peer->port >= backend->first.port &&
	       peer->port <= backend->last_port;
}

/* A range that overlaps a server's queues adds to that server. Returns its number. */
static int choose_server(const struct service *service, const struct backend *backend)
{
	unsigned int ports = backend->last_port - backend->first.port + 1, room = 0, highest = 0;
	const struct weir_queue *other = NULL;
	int server = -1;

	for (int i = 0; i < WEIR_MAX_QUEUES; i++) {
		const struct weir_queue *queue = &service->queues[i];

		room += queue->state == WEIR_QUEUE_UNUSED;
		if (!service_owns(service, i))
			continue;
		if (queue->receive_queue != backend->receive_queues)
			return fail(EINVAL, "'%s' cannot have both servers and receive queues",
				    service->config.name);
		other = queue;
		highest = MAX(highest, queue->server);
		if (covers(backend, &queue->path.peer)) {
			server = (int)queue->server;
			ports--;
		}
	}
	if (ports > room)
		return fail(ENOSPC, "that is %u more queues, and of the %d only %u are free", ports,
			    WEIR_MAX_QUEUES, room);
	if (server >= 0)
		return server;
	if (other && !other->receive_queue && service->config.protocol == WEIR_PROTOCOL_MEMCACHED &&
	    !service->config.replicated)
		return fail(
			EEXIST,
			"'%s' already has a server, at %s, and a second memcached would return stale values; give one server's ports as one range, give each shard its own service, or add the service with --replicated",
			service->config.name, endpoint_text(&other->path.peer).text);
	return (int)highest + 1;
}

static int resolve_patiently(const struct state *state, struct weir_path *path)
{
	uint64_t deadline = now_ns() + RESOLVE_PATIENCE_NS;
	int err;

	while ((err = route_resolve(state, path)) == -EAGAIN && now_ns() < deadline)
		sleep_ms(RESOLVE_POLL_MS);
	return err;
}

static int set_states(struct service *service, const bool *chosen, enum weir_queue_state state)
{
	int err = 0;

	for (int i = 0; i < WEIR_MAX_QUEUES && !err; i++) {
		if (!chosen[i])
			continue;
		service->queues[i].state = state;
		err = queue_save(service, i);
	}
	return err ?: service_publish(service);
}

static int destroy_chosen(struct service *service, const bool *chosen)
{
	int err = 0;

	for (int i = 0; i < WEIR_MAX_QUEUES && !err; i++)
		if (chosen[i])
			err = queue_destroy(service, i);
	return err;
}

static int create_missing(struct service *service, const struct backend *backend,
			  struct weir_queue *queue)
{
	bool created[WEIR_MAX_QUEUES] = { false };
	int err = 0, index = 0;

	for (unsigned int port = backend->first.port; port <= backend->last_port && !err; port++) {
		if (find_queue(service, &backend->first.addr, port) >= 0)
			continue;
		while (service->queues[index].state != WEIR_QUEUE_UNUSED)
			index++;
		queue->path.peer.port = port;
		created[index] = true;
		err = queue_create(service, index, queue);
	}
	if (err)
		destroy_chosen(service, created);
	return err;
}

int backend_add(struct service *service, const struct backend *backend)
{
	struct weir_queue queue = { .state = WEIR_QUEUE_DRAINED,
				    .service = service->index,
				    .receive_queue = backend->receive_queues,
				    .path.peer = backend->first };
	bool chosen[WEIR_MAX_QUEUES] = { false };
	int err = state_check_namespace(service->state), server, unresolved;
	char why[ERROR_LEN];

	if (err)
		return err;
	if (!backend->receive_queues &&
	    addr_family(&backend->first.addr) != addr_family(&service->config.listen.addr))
		return fail(EAFNOSUPPORT,
			    "'%s' listens on %s, and its servers must use that IP version",
			    service->config.name, endpoint_text(&service->config.listen).text);
	server = choose_server(service, backend);
	if (server < 0)
		return server;
	queue.server = server;
	unresolved = backend->receive_queues ?
			     offload_check_queue(service->state, backend->last_port) :
			     resolve_patiently(service->state, &queue.path);
	if (unresolved && unresolved != -EAGAIN)
		return unresolved;
	memcpy(why, last_error(), sizeof(why));

	err = create_missing(service, backend, &queue);
	err = err ?: backend_select(service, backend, chosen);
	for (int i = 0; i < WEIR_MAX_QUEUES && !unresolved; i++) {
		queue.path.peer = service->queues[i].path.peer;
		if (chosen[i])
			service->queues[i].path = queue.path;
	}
	err = err ?: set_states(service, chosen, WEIR_QUEUE_ACTIVE);
	if (err || !unresolved)
		return err;
	set_error("%s, so its queues are not in use until 'weir serve' reaches it", why);
	return 1;
}

int backend_drain(struct service *service, const struct backend *backend)
{
	bool chosen[WEIR_MAX_QUEUES] = { false };

	return backend_select(service, backend, chosen) ?:
		       set_states(service, chosen, WEIR_QUEUE_DRAINED);
}

int backend_delete(struct service *service, const struct backend *backend)
{
	bool chosen[WEIR_MAX_QUEUES] = { false };
	int err = backend_select(service, backend, chosen);

	err = err ?: set_states(service, chosen, WEIR_QUEUE_DRAINED);
	if (err)
		return err;
	/* Each request stops counting at its timeout, so this ends. */
	sleep_ms(SETTLE_MS);
	for (int i = 0; i < WEIR_MAX_QUEUES; i++)
		while (chosen[i] && queue_outstanding(service->state, i) > 0)
			sleep_ms(SETTLE_MS);
	sleep_ms(SETTLE_MS);
	return destroy_chosen(service, chosen) ?: service_publish(service);
}
