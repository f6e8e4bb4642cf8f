// SPDX-License-Identifier: MIT
#include "control/service/queue_names.h"

#include <netdb.h>
#include <stdio.h>

#include "common/number.h"
#include "offload_layout.h"

struct address_text queue_text(const struct weir_queue *queue)
{
	struct address_text out = endpoint_text(&queue->path.peer);
	size_t used = strlen(out.text);

	if (queue->kind == WEIR_QUEUE_RECEIVE)
		snprintf(out.text, sizeof(out.text), RECEIVE_QUEUE_PREFIX "%u",
			 queue->path.peer.port);
	else if (weir_is_local(queue->kind) && queue->cpu != WEIR_ANY_CPU)
		snprintf(out.text + used, sizeof(out.text) - used, "@%u", queue->cpu);
	return out;
}

static int parse_receive_queues(const char *text, struct backend *backend)
{
	uint64_t first, last;

	if (!parse_range(text + strlen(RECEIVE_QUEUE_PREFIX), 0, WEIR_HW_MAX_QUEUES - 1, &first,
			 &last))
		return fail(EINVAL, "'%s' is no range of receive queues: they go from 0 to %d",
			    text, WEIR_HW_MAX_QUEUES - 1);
	backend->first.port = first;
	backend->last_port = last;
	backend->receive_queues = true;
	return 0;
}

bool backend_shares_port(const struct backend *backend)
{
	return backend->first.port == backend->last_port && backend->first_cpu != backend->last_cpu;
}

unsigned int backend_size(const struct backend *backend)
{
	return MAX(backend->last_port - backend->first.port,
		   backend->last_cpu - backend->first_cpu) +
	       1;
}

int backend_parse(const char *text, struct backend *backend)
{
	const char *at = strchrnul(text, '@');
	uint64_t first, last;
	char ports[NI_MAXHOST];
	int err;

	*backend = (struct backend){ .first_cpu = WEIR_ANY_CPU, .last_cpu = WEIR_ANY_CPU };
	if (!strncmp(text, RECEIVE_QUEUE_PREFIX, strlen(RECEIVE_QUEUE_PREFIX)))
		return parse_receive_queues(text, backend);
	snprintf(ports, sizeof(ports), "%.*s", (int)(at - text), text);
	err = endpoint_parse(ports, 0, &backend->first, &backend->last_port);
	if (err || !*at)
		return err;
	if (!parse_range(at + 1, 0, UINT16_MAX, &first, &last))
		return fail(EINVAL, "'%s' is no CPU or range of CPUs, such as @0-3", at);
	backend->first_cpu = first;
	backend->last_cpu = last;
	if (!backend_shares_port(backend) &&
	    last - first != backend->last_port - backend->first.port)
		return fail(EINVAL, "'%s' needs a CPU for each port", text);
	return 0;
}

struct weir_queue backend_queue(const struct backend *backend, unsigned int n)
{
	struct weir_queue queue = { .cpu = backend->first_cpu, .path.peer = backend->first };

	if (backend->receive_queues)
		queue.kind = WEIR_QUEUE_RECEIVE;
	if (backend->first_cpu != WEIR_ANY_CPU) {
		queue.kind = WEIR_QUEUE_LOCAL;
		queue.cpu += n;
	}
	if (backend_shares_port(backend)) {
		queue.kind = WEIR_QUEUE_REUSEPORT;
		queue.socket = n;
		queue.sockets = backend_size(backend);
	} else {
		queue.path.peer.port += n;
	}
	return queue;
}

bool queue_is_named(const struct weir_queue *queue, const struct weir_queue *name)
{
	return endpoint_equal(&queue->path.peer, &name->path.peer) &&
	       (name->cpu == WEIR_ANY_CPU || name->cpu == queue->cpu);
}

int queues_mark_named(const struct service *service, const struct weir_queue *name, bool *chosen)
{
	int found = -1;

	for_each_queue(i, service) {
		if (queue_is_named(&service->queues[i], name)) {
			chosen[i] = true;
			found = (int)i;
		}
	}
	return found;
}

int backend_select(const struct service *service, const struct backend *backend, bool *chosen)
{
	for (unsigned int n = 0; n < backend_size(backend); n++) {
		const struct weir_queue name = backend_queue(backend, n);

		if (queues_mark_named(service, &name, chosen) < 0)
			return fail(
				ENOENT,
				"%s is no queue of the service '%s'; 'weir backend list' shows them",
				queue_text(&name).text, service->config.name);
	}
	return 0;
}
