// SPDX-License-Identifier: MIT
#include "lib/rpc/rpc_worker_pool.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>

/* Batches read in one go, so that a flood cannot keep a worker from serving. */
#define READ_AHEAD 16

static void line_push(struct rpc_line *line, struct rpc_message *request)
{
	request->next = NULL;
	*(line->first ? &line->last->next : &line->first) = request;
	line->last = request;
	line->parts += request->hdr.parts;
}

static struct rpc_message *line_pop(struct rpc_line *line)
{
	struct rpc_message *request = line->first;

	if (request) {
		line->first = request->next;
		line->parts -= request->hdr.parts;
	}
	return request;
}

static unsigned int group_count(const struct rpc_worker_pool *station)
{
	return station->workers[station->worker_count - 1].group + 1;
}

static int send_reply(const struct rpc_worker_pool *station, const struct rpc_message *request,
		      uint8_t flags, uint32_t took_ns, const void *data, size_t length)
{
	struct weir_rpc_hdr hdr = { .type = request->hdr.type,
				    .flags = WEIR_RPC_REPLY | flags,
				    .id = request->hdr.id,
				    .took_ns = htonl(took_ns) };

	return rpc_socket_send(station->socket.fd, &request->path, hdr, data, length);
}

static bool should_bounce(const struct rpc_worker_pool *station, const struct weir_rpc_hdr *hdr)
{
	return station->bounces && station->queue_tier && hdr->tier > station->queue_tier &&
	       hdr->parts == 1 && !(hdr->flags & (WEIR_RPC_BOUNCED | WEIR_RPC_CLONE));
}

static bool try_bounce(const struct rpc_worker_pool *station, const struct rpc_message *request)
{
	struct weir_rpc_hdr hdr = request->hdr;

	hdr.flags |= WEIR_RPC_BOUNCE;
	return should_bounce(station, &hdr) &&
	       !rpc_socket_send(station->socket.fd, &request->path, hdr, request->data,
				request->length);
}

static void bounce_from(struct rpc_worker_pool *station, struct rpc_line *line)
{
	struct rpc_line kept = { 0 };
	struct rpc_message *request;

	while ((request = line_pop(line))) {
		if (try_bounce(station, request)) {
			station->stats.bounced++;
			free(request);
		} else {
			line_push(&kept, request);
		}
	}
	*line = kept;
}

/* Of the cheapest group that may run it. Among equals, self needs no waking. */
static struct rpc_worker *idle_worker(struct rpc_worker *self, unsigned int group)
{
	struct rpc_worker_pool *station = self->station;

	for (unsigned int i = 0; i < station->worker_count; i++) {
		struct rpc_worker *worker = &station->workers[i];

		if (!worker->request && worker->group >= group)
			return !self->request && self->group == worker->group ? self : worker;
	}
	return NULL;
}

static void wake(const struct rpc_worker *self, const struct rpc_worker *worker)
{
	if (worker && worker != self)
		eventfd_write(worker->wake.fd, 1);
}

/* Nothing is overtaken here: no worker is idle while a request that it may run waits. */
static void admit(struct rpc_worker *self, struct rpc_message *request)
{
	struct rpc_worker_pool *station = self->station;
	unsigned int group = station->group_of[request->hdr.type];
	struct rpc_worker *worker = idle_worker(self, group);
	struct rpc_line *line = &station->lines[group];

	if (worker) {
		worker->request = request;
		wake(self, worker);
	} else if (request->hdr.flags & WEIR_RPC_CLONE) {
		station->stats.declined++;
		if (send_reply(station, request, WEIR_RPC_DECLINED, 0, NULL, 0))
			station->stats.dropped++;
		free(request);
	} else if (line->parts + request->hdr.parts > RPC_LINE_PARTS) {
		station->stats.dropped++;
		free(request);
	} else {
		station->bounce_due |= should_bounce(station, &request->hdr);
		line_push(line, request);
	}
}

static bool is_probe(const struct rpc_datagram *datagram)
{
	return !datagram->malformed && datagram->hdr.flags == WEIR_RPC_PROBE_FLAGS;
}

static void answer_probe(const struct rpc_worker_pool *station, const struct rpc_datagram *probe)
{
	const struct weir_rpc_hdr hdr = { .flags = WEIR_RPC_REPLY | WEIR_RPC_PROBE,
					  .id = probe->hdr.id };

	rpc_socket_send(station->socket.fd, &probe->path, hdr, NULL, 0);
}

static void take_in(struct rpc_worker *self, const struct rpc_datagram *datagram, uint64_t now)
{
	const unsigned int from_a_server = WEIR_RPC_REPLY | WEIR_RPC_BOUNCE | WEIR_RPC_DECLINED;
	const struct weir_rpc_hdr *hdr = &datagram->hdr;
	struct rpc_worker_pool *station = self->station;
	struct rpc_message *request;
	int err;

	if (is_probe(datagram)) {
		answer_probe(station, datagram);
		return;
	}
	if (datagram->malformed || (hdr->flags & from_a_server)) {
		station->stats.malformed++;
		return;
	}
	if (hdr->queue_tier && hdr->queue_tier != station->queue_tier) {
		station->queue_tier = hdr->queue_tier;
		station->bounce_due = true;
	}
	err = rpc_assembly_add(&station->assembly, datagram, now, &request);
	if (err == -EBADMSG)
		station->stats.malformed++;
	else if (err)
		station->stats.dropped++;
	else if (request)
		admit(self, request);
}

static void read_ahead(struct rpc_worker *self)
{
	struct rpc_worker_pool *station = self->station;
	uint64_t now = now_ns();
	int count = RPC_BATCH;

	rpc_assembly_expire(&station->assembly, now);
	for (int round = 0; round < READ_AHEAD && count == RPC_BATCH; round++) {
		count = rpc_socket_receive(station->socket.fd, station->batch);
		for (int i = 0; i < count; i++)
			take_in(self, &station->batch[i], now);
	}
	for (unsigned int group = 0; station->bounce_due && group < group_count(station); group++)
		bounce_from(station, &station->lines[group]);
	station->bounce_due = false;
}

/* Its own group comes first, so that borrowers cannot starve it. */
static struct rpc_message *take_waiting(const struct rpc_worker *self)
{
	struct rpc_line *lines = self->station->lines;
	struct rpc_message *request = line_pop(&lines[self->group]);

	for (unsigned int group = 0; !request && group < self->group; group++)
		request = line_pop(&lines[group]);
	return request;
}

static void keep_a_listener(struct rpc_worker *self)
{
	struct rpc_worker_pool *station = self->station;

	if (station->listener && !station->listener->request)
		return;
	station->listener = self->request ? idle_worker(self, 0) : self;
	wake(self, station->listener);
}

/* Returns whether the socket is readable. */
static bool doze(const struct rpc_worker *self, bool listening)
{
	struct pollfd fds[] = { { .fd = self->wake.fd, .events = POLLIN },
				{ .fd = listening ? self->station->socket.fd : -1,
				  .events = POLLIN } };
	eventfd_t wakes;

	if (poll(fds, ARRAY_SIZE(fds), -1) > 0 && fds[0].revents)
		eventfd_read(self->wake.fd, &wakes);
	return fds[1].revents;
}

const struct rpc_message *rpc_worker_pool_next(struct rpc_worker *worker)
{
	struct rpc_worker_pool *station = worker->station;
	const struct rpc_message *request;

	pthread_mutex_lock(&station->lock);
	keep_a_listener(worker);
	if (!worker->request) {
		bool listening = station->listener == worker, readable;

		pthread_mutex_unlock(&station->lock);
		readable = doze(worker, listening);
		pthread_mutex_lock(&station->lock);
		if (readable)
			read_ahead(worker);
		keep_a_listener(worker);
	}
	request = worker->request;
	pthread_mutex_unlock(&station->lock);
	return request;
}

void rpc_worker_pool_finish(struct rpc_worker *worker, size_t length, uint64_t took_ns)
{
	struct rpc_worker_pool *station = worker->station;
	struct rpc_message *request;

	/*
	 * Reading comes before replying. What is there now came while the worker was busy, so a
	 * clone in it is declined; one that the reply prompts finds the worker idle.
	 */
	pthread_mutex_lock(&station->lock);
	station->stats.served++;
	read_ahead(worker);
	request = worker->request;
	worker->request = take_waiting(worker);
	pthread_mutex_unlock(&station->lock);

	took_ns = took_ns ? MIN(took_ns, UINT32_MAX) : 1;
	if (length > WEIR_RPC_MAX_BYTES ||
	    send_reply(station, request, 0, took_ns, worker->reply, length)) {
		pthread_mutex_lock(&station->lock);
		station->stats.dropped++;
		pthread_mutex_unlock(&station->lock);
	}
	free(request);
}

void rpc_worker_pool_add_stats(struct rpc_worker_pool *station, struct weir_rpc_stats *sum)
{
	pthread_mutex_lock(&station->lock);
	rpc_assembly_expire(&station->assembly, now_ns());
	sum->served += station->stats.served;
	sum->bounced += station->stats.bounced;
	sum->declined += station->stats.declined;
	sum->malformed += station->stats.malformed;
	sum->incomplete += station->assembly.given_up;
	sum->dropped += station->stats.dropped;
	pthread_mutex_unlock(&station->lock);
}

void rpc_worker_pool_clear(struct rpc_worker_pool *station)
{
	for (unsigned int group = 0; group < RPC_TYPES; group++)
		while (station->lines[group].first)
			free(line_pop(&station->lines[group]));
	rpc_assembly_clear(&station->assembly);
}
