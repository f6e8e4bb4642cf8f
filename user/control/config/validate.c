// SPDX-License-Identifier: MIT
#include "control/config/validate.h"

#include "control/config/apply_service.h"
#include "control/datapath/listeners.h"
#include "control/datapath/locals.h"
#include "control/datapath/offload.h"
#include "control/datapath/route.h"
#include "control/service/backends.h"
#include "control/service/queues.h"
#include "control/sys/privileges.h"

static int check_interface(const struct config *present, const struct config *wanted,
			   struct config_interface *entry)
{
	const struct config_interface *other;
	struct iface iface;
	int err = interfaces_find_attachable(entry->name, &iface);

	if (err)
		return err;
	other = config_interface(wanted, iface.index);
	if (other)
		return fail(EEXIST, "that interface is on line %u already", other->line);
	/* The file may have one of its alternative names. */
	memcpy(entry->name, iface.name, sizeof(entry->name));
	entry->index = iface.index;
	other = config_interface(present, iface.index);
	if (other && !entry->mode_given)
		entry->mode = other->mode;
	err = wanted->service_count ? modes_check_serving(entry->name, entry->mode) : 0;
	if (err)
		return err;
	return other && other->mode == entry->mode ? 0 : privileges_check_attach();
}

/* No key is made for a new name: nobody could be told it, and it would change at each boot. */
static int keep_key(struct config_key *key, const struct config_key *old, const char *name)
{
	if (!key->given && !old)
		return fail(
			ENOKEY,
			"'%s' is new, so it needs a key: give a key-file, or write the file with 'weir showconf --keys'",
			name);
	*key = key->given ? *key : *old;
	return 0;
}

static int keep_keys(const struct config *present, struct config *wanted)
{
	config_each(entry, wanted, tenant) {
		const struct config_tenant *old = config_tenant(present, entry->tenant.name);

		if (keep_key(&entry->key, old ? &old->key : NULL, entry->tenant.name))
			return config_at_line(entry->line, -ENOKEY);
	}
	config_each(entry, wanted, job) {
		const struct config_job *old = config_job(present, entry->job.name);

		if (keep_key(&entry->key, old ? &old->key : NULL, entry->job.name))
			return config_at_line(entry->line, -ENOKEY);
	}
	return 0;
}

/* An endpoint that a present service holds counts as free, since it will be given up first. */
static int check_endpoint(const struct state *state, const struct config *present,
			  const struct config *wanted, const struct service *service,
			  const struct weir_endpoint *endpoint)
{
	const struct service *holder = config_holder(wanted, endpoint, service);

	if (holder && holder < service)
		return fail(EADDRINUSE, "the service '%s' already has %s", holder->config.name,
			    endpoint_text(endpoint).text);
	if (!state->present || config_holder(present, endpoint, NULL))
		return 0;
	return listeners_check_free(state, endpoint);
}

static int check_listen(const struct config *present, struct service *service)
{
	const struct weir_endpoint *listen = &service->config.listen;
	const struct service *old = config_service(present, service->config.name);

	if (!old || !endpoint_equal(&old->config.listen, listen) ||
	    old->config.shared != service->config.shared)
		return service_check_address(&service->config);
	service->config.address_absent = old->config.address_absent;
	return 0;
}

static int keep_queue(const struct config *present, const struct config *wanted,
		      struct weir_queue *queue, const struct weir_queue *old)
{
	const struct config_interface *via = config_interface(present, old->path.ifindex);

	if (via && !config_interface(wanted, via->index))
		return fail(ENETUNREACH, "the way to %s is through %s, which the file leaves out",
			    queue_text(queue).text, via->name);
	queue->state = old->state;
	queue->kind = old->kind;
	queue->path = old->path;
	return 0;
}

static int check_queue(const struct state *state, const struct config *present,
		       const struct config *wanted, struct service *service,
		       struct weir_queue *queue)
{
	const struct service *old = config_service(present, service->config.name);
	int index = old ? service_find_queue(old, queue) : -1;
	int err = weir_is_local(queue->kind) ?
			  check_endpoint(state, present, wanted, service, &queue->path.peer) :
			  0;

	if (err || index >= 0)
		return err ?: keep_queue(present, wanted, queue, &old->queues[index]);
	if (!weir_is_local(queue->kind) || queue->socket || (old && service_has_queue(old, queue)))
		return 0;
	return locals_check(&queue->path.peer, queue->cpu, queue->cpu + MAX(queue->sockets, 1) - 1,
			    queue->sockets);
}

static int check_service(const struct state *state, const struct config *present,
			 const struct config *wanted, struct config_service *entry)
{
	struct service *service = &entry->service;
	int err = check_listen(present, service);

	err = err ?: check_endpoint(state, present, wanted, service, &service->config.listen);
	if (err)
		return config_at_line(entry->line, err);
	for_each_queue(i, service) {
		err = check_queue(state, present, wanted, service, &service->queues[i]);
		if (err)
			return config_at_line(entry->queue_lines[i], err);
	}
	return 0;
}

int validate_config(const struct state *state, const struct config *present, struct config *wanted)
{
	int err = 0;

	if (!state->present && !wanted->interface_count &&
	    (wanted->tenant_count || wanted->job_count || wanted->service_count))
		return fail(EINVAL, "nothing is attached, so the file needs an [interface NAME]");
	config_each(entry, wanted, interface)
		err = err ?: config_at_line(entry->line, check_interface(present, wanted, entry));
	config_each(old, present, interface)
		if (!config_interface(wanted, old->index))
			err = err ?: privileges_check_attach();
	err = err ?: keep_keys(present, wanted);
	config_each(entry, wanted, service)
		err = err ?: check_service(state, present, wanted, entry);
	return err;
}

/* Fails with -EAGAIN if the queue's server has yet to answer ARP. */
static int find_path(const struct state *state, const struct config *wanted,
		     struct weir_queue *queue)
{
	struct iface iface;
	int err;

	if (queue->kind == WEIR_QUEUE_RECEIVE)
		return offload_check_queue(state, queue->path.peer.port);
	if (queue->kind != WEIR_QUEUE_REMOTE || queue->path.ifindex)
		return 0;
	err = route_resolve(state, &queue->path);
	if (err || config_interface(wanted, queue->path.ifindex))
		return err;
	return iface_by_index(queue->path.ifindex, &iface) ?:
		       fail(ENETUNREACH, "the way to %s is through %s, which the file leaves out",
			    queue_text(queue).text, iface.name);
}

/* Returns how many servers have yet to answer, and names each in the notes. */
static int find_paths(const struct state *state, const struct config *present,
		      struct config *wanted, const struct logger *notes)
{
	int silent = 0;

	config_each(entry, wanted, service) {
		struct service *service = &entry->service;
		const struct service *old = config_service(present, service->config.name);
		unsigned int silent_server = 0;

		for_each_queue(i, service) {
			struct weir_queue *queue = &service->queues[i];
			int err;

			if (queue->server == silent_server ||
			    (old && service_has_queue(old, queue)))
				continue;
			err = find_path(state, wanted, queue);
			if (err && err != -EAGAIN)
				return config_at_line(entry->queue_lines[i], err);
			silent_server = err ? queue->server : 0;
			silent += !!err;
			if (err)
				logger_say(
					notes,
					"%s, so its queues are not in use until 'weir serve' reaches it",
					last_error());
		}
	}
	return silent;
}

int validate_queues(const struct state *state, const struct config *present, struct config *wanted,
		    const struct logger *notes)
{
	uint64_t deadline = now_ns() + RESOLVE_PATIENCE_NS;
	int silent;

	/* All are asked at once, so that many dead servers take no longer than one. */
	while ((silent = find_paths(state, present, wanted, NULL)) > 0 && now_ns() < deadline)
		sleep_ms(RESOLVE_POLL_MS);
	if (silent > 0)
		silent = find_paths(state, present, wanted, notes);
	return MIN(silent, 0);
}
