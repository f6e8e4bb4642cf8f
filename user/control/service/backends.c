// SPDX-License-Identifier: MIT
#include "control/service/backends.h"

#include <stdio.h>

#include "control/datapath/listeners.h"
#include "control/datapath/locals.h"
#include "control/datapath/offload.h"
#include "control/datapath/route.h"
#include "control/service/queues.h"

/* Time for the rest of a reply of several datagrams. */
#define SETTLE_MS 20

static const char *kind_text(enum weir_queue_kind kind)
{
	if (kind == WEIR_QUEUE_RECEIVE)
		return "receive queues";
	return weir_is_local(kind) ? "queues on this host" : "servers";
}

static bool covers(const struct backend *backend, const struct weir_endpoint *peer)
{
	return addr_equal(&peer->addr, &backend->first.addr) && peer->port >= backend->first.port &&
	       peer->port <= backend->last_port;
}

/* A range that overlaps a server's queues adds to that server. Returns its number. */
static int choose_server(const struct service *service, const struct backend *backend,
			 enum weir_queue_kind kind)
{
	unsigned int ports = backend_size(backend), room = 0, highest = 0;
	const struct weir_queue *other = NULL;
	int server = -1;

	for (int i = 0; i < WEIR_MAX_QUEUES; i++) {
		const struct weir_queue *queue = &service->queues[i];

		room += queue->state == WEIR_QUEUE_UNUSED;
		if (!service_owns(service, i))
			continue;
		if (strcmp(kind_text(queue->kind), kind_text(kind)) != 0)
			return fail(EINVAL, "'%s' cannot have both %s and %s", service->config.name,
				    kind_text(MIN(kind, queue->kind)),
				    kind_text(MAX(kind, queue->kind)));
		other = queue;
		highest = MAX(highest, queue->server);
		if (covers(backend, &queue->path.peer)) {
			server = (int)queue->server;
			ports -= ports > 0;
		}
	}
	if (ports > room)
		return fail(ENOSPC, "that is %u more queues, and of the %d only %u are free", ports,
			    WEIR_MAX_QUEUES, room);
	if (server >= 0)
		return server;
	if (other && kind != WEIR_QUEUE_RECEIVE &&
	    service->config.protocol == WEIR_PROTOCOL_MEMCACHED && !service->config.replicated)
		return fail(
			EEXIST,
			"'%s' already has a server, at %s, and a second memcached would return stale values; give one server's ports as one range, give each shard its own service, or add the service with --replicated",
			service->config.name, endpoint_text(&other->path.peer).text);
	return (int)highest + 1;
}

static int resolve_or_wait(const struct state *state, struct weir_path *path)
{
	uint64_t deadline = now_ns() + RESOLVE_PATIENCE_NS;
	int err;

	while ((err = route_resolve(state, path)) == -EAGAIN && now_ns() < deadline)
		sleep_ms(RESOLVE_POLL_MS);
	return err;
}

static int save_states(struct service *service, const bool *chosen, enum weir_queue_state state)
{
	for (int i = 0; i < WEIR_MAX_QUEUES; i++)
		if (chosen[i])
			service->queues[i].state = state;
	return queues_save(service, chosen);
}

static int set_states(struct service *service, const bool *chosen, enum weir_queue_state state)
{
	return save_states(service, chosen, state) ?: service_publish(service);
}

static int destroy_chosen(struct service *service, const bool *chosen)
{
	int err = queues_destroy(service, chosen) ?: service_sync_locals(service);

	return MIN(err, 0);
}

/* Marks all the backend's queues in chosen. Missing ones are made like model, but not yet saved. */
static int prepare_missing(struct service *service, const struct backend *backend,
			   const struct weir_queue *model, bool *chosen)
{
	int err = 0, index = 0;

	for (unsigned int n = 0; n < backend_size(backend) && !err; n++) {
		struct weir_queue queue = backend_queue(backend, n);
		const struct weir_endpoint peer = queue.path.peer;

		if (queues_mark_named(service, &queue, chosen) >= 0)
			continue;
		while (index < WEIR_MAX_QUEUES && service->queues[index].state != WEIR_QUEUE_UNUSED)
			index++;
		if (index == WEIR_MAX_QUEUES)
			return fail(ENOSPC, "all %d queues are in use", WEIR_MAX_QUEUES);
		queue.state = WEIR_QUEUE_ACTIVE;
		queue.kind = model->kind;
		queue.service = service->index;
		queue.server = model->server;
		queue.path = model->path;
		queue.path.peer = peer;
		chosen[index] = true;
		err = queue_prepare(service, index, &queue);
	}
	return err;
}

/* Creates the queues and puts them into use, or else changes nothing. Returns as locals_sync(). */
static int activate(struct service *service, const struct backend *backend,
		    struct weir_queue *model, bool resolved)
{
	const struct service before = *service;
	bool chosen[WEIR_MAX_QUEUES] = { false };
	int err = prepare_missing(service, backend, model, chosen), absent = 0;
	char why[ERROR_LEN];

	for (int i = 0; i < WEIR_MAX_QUEUES && resolved; i++) {
		model->path.peer = service->queues[i].path.peer;
		if (chosen[i])
			service->queues[i].path = model->path;
	}
	err = err ?: queues_mark_stale(service);
	err = err ?: save_states(service, chosen, WEIR_QUEUE_ACTIVE);
	if (!err && weir_is_local(model->kind))
		absent = service_sync_locals(service);
	memcpy(why, last_error(), sizeof(why));
	err = err ?: absent < 0 ? absent : service_publish(service);
	if (err) {
		memcpy(why, last_error(), sizeof(why));
		*service = before;
		if (!queues_save(service, chosen) && !queues_sweep(service->state))
			service_sync_locals(service);
	}
	set_error("%s", why);
	return err ?: absent;
}

/*
 * A local port can serve only one backend, since its replies do not say which service they are of.
 */
static int check_port_is_free(const struct service *service, const struct weir_queue *queue)
{
	const struct weir_queue *holder = NULL;

	for (int i = 0; i < WEIR_MAX_QUEUES; i++) {
		const struct weir_queue *other = &service->queues[i];

		if (!weir_is_local(other->kind) ||
		    !endpoint_equal(&other->path.peer, &queue->path.peer))
			continue;
		if (service_owns(service, i) && queue_is_named(other, queue))
			return 0;
		holder = other;
	}
	if (holder)
		return fail(EEXIST, "that port already is the queue %s; delete its queues first",
			    queue_text(holder).text);
	return queue->path.peer.port == service->config.listen.port ?
		       0 :
		       listeners_check_free(service->state, &queue->path.peer);
}

static int check_local(const struct service *service, const struct backend *backend)
{
	int err = 0;

	for (unsigned int n = 0; n < backend_size(backend) && !err; n++) {
		const struct weir_queue queue = backend_queue(backend, n);

		err = check_port_is_free(service, &queue);
	}
	return err   ?:
		       locals_check(&backend->first, backend->first_cpu, backend->last_cpu,
				    backend_shares_port(backend));
}

/* Applies the rules that need no look at the host. Returns the server's number. */
static int admit_server(const struct service *service, const struct backend *backend,
			enum weir_queue_kind kind)
{
	const struct weir_endpoint *listen = &service->config.listen;
	int server;

	if (!backend->receive_queues &&
	    addr_family(&backend->first.addr) != addr_family(&listen->addr))
		return fail(EAFNOSUPPORT,
			    "'%s' listens on %s, and its servers must use that IP version",
			    service->config.name, endpoint_text(listen).text);
	server = choose_server(service, backend, kind);
	if (server >= 0 && weir_is_local(kind) && !addr_equal(&backend->first.addr, &listen->addr))
		return fail(
			EINVAL,
			"a server on this host must use the service's own address, %s, and only such a server takes @CPU",
			addr_text(&listen->addr).text);
	return server;
}

/* Finds out what kind the queues are, and the way to them. -EAGAIN: the server does not answer. */
static int examine(const struct service *service, const struct backend *backend,
		   struct weir_queue *model)
{
	int server;

	*model = backend_queue(backend, 0);
	if (model->kind == WEIR_QUEUE_REMOTE &&
	    (addr_equal(&backend->first.addr, &service->config.listen.addr) ||
	     route_is_local(&backend->first.addr)))
		model->kind = WEIR_QUEUE_LOCAL;
	server = admit_server(service, backend, model->kind);
	if (server < 0)
		return server;
	model->server = server;
	if (weir_is_local(model->kind))
		return check_local(service, backend);
	return backend->receive_queues ? offload_check_queue(service->state, backend->last_port) :
					 resolve_or_wait(service->state, &model->path);
}

int backend_add(struct service *service, const struct backend *backend)
{
	char why[ERROR_LEN];
	struct weir_queue model = { 0 };
	int err = state_check_namespace(service->state) ?: examine(service, backend, &model);

	if (err != -EAGAIN)
		return err ?: activate(service, backend, &model, true);
	snprintf(why, sizeof(why),
		 "%.400s, so its queues are not in use until 'weir serve' reaches it",
		 last_error());
	err = activate(service, backend, &model, false);
	if (err)
		return err;
	set_error("%s", why);
	return 1;
}

int backend_drain(struct service *service, const struct backend *backend)
{
	bool chosen[WEIR_MAX_QUEUES] = { false };

	return backend_select(service, backend, chosen) ?:
		       set_states(service, chosen, WEIR_QUEUE_DRAINED);
}

int backend_delete_queues(struct service *service, const bool *chosen)
{
	/*
	 * Requests stop counting at their timeout, but a long one must not hold the lock so long.
	 */
	const uint64_t deadline = now_ns() + WEIR_DNS_TIMEOUT_MS * NS_PER_MS;
	int err = set_states(service, chosen, WEIR_QUEUE_DRAINED);

	if (err)
		return err;
	sleep_ms(SETTLE_MS);
	for (int i = 0; i < WEIR_MAX_QUEUES; i++)
		while (chosen[i] && now_ns() < deadline && queue_outstanding(service->state, i) > 0)
			sleep_ms(SETTLE_MS);
	sleep_ms(SETTLE_MS);
	return destroy_chosen(service, chosen) ?: service_publish(service);
}

int backend_delete(struct service *service, const struct backend *backend)
{
	bool chosen[WEIR_MAX_QUEUES] = { false };

	return backend_select(service, backend, chosen) ?: backend_delete_queues(service, chosen);
}

/* For a service that is only described. Returns its number of queues, which are the first ones. */
static int check_is_apart(const struct service *service, const struct backend *backend,
			  enum weir_queue_kind kind, unsigned int server)
{
	int count = 0;

	for_each_queue(i, service) {
		const struct weir_queue *queue = &service->queues[i];

		if (covers(backend, &queue->path.peer))
			return fail(EEXIST, "%s is a queue already", queue_text(queue).text);
		if (queue->server == server &&
		    (!addr_equal(&queue->path.peer.addr, &backend->first.addr) ||
		     strcmp(kind_text(queue->kind), kind_text(kind)) != 0))
			return fail(EINVAL, "a backend is one server, with one address");
		count++;
	}
	return count;
}

int backend_define(struct service *service, const struct backend *backend, int server)
{
	enum weir_queue_kind kind = backend_queue(backend, 0).kind;
	int used;

	if (kind == WEIR_QUEUE_REMOTE &&
	    addr_equal(&backend->first.addr, &service->config.listen.addr))
		kind = WEIR_QUEUE_LOCAL;
	used = check_is_apart(service, backend, kind, server);
	server = used < 0 ? used : server ?: admit_server(service, backend, kind);
	if (server > 0 && used + backend_size(backend) > WEIR_MAX_QUEUES)
		return fail(ENOSPC, "that makes more than %d queues", WEIR_MAX_QUEUES);
	for (unsigned int n = 0; server > 0 && n < backend_size(backend); n++) {
		struct weir_queue *queue = &service->queues[used + n];

		*queue = backend_queue(backend, n);
		queue->state = WEIR_QUEUE_ACTIVE;
		queue->kind = kind;
		queue->server = server;
	}
	return server;
}
