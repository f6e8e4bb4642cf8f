// SPDX-License-Identifier: MIT
#include "lib/rpc/rpc_worker_pool.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>

/* The most batches that are read in one go, so that a flood cannot keep a worker from serving. */
#define READ_AHEAD 16

static void list_push(struct rpc_wait_list *list, struct rpc_message *request)
{
	request->next = NULL;
	*(list->first ? &list->last->next : &list->first) = request;
	list->last = request;
	list->parts += request->hdr.parts;
}

static struct rpc_message *list_pop(struct rpc_wait_list *list)
{
	struct rpc_message *request = list->first;

	if (request) {
		list->first = request->next;
		list->parts -= request->hdr.parts;
	}
	return request;
}

static unsigned int group_count(const struct rpc_worker_pool *pool)
{
	return pool->workers[pool->worker_count - 1].group + 1;
}

static int send_reply(const struct rpc_worker_pool *pool, const struct rpc_message *request,
		      uint8_t flags, uint32_t took_ns, const void *data, size_t length)
{
	struct weir_rpc_hdr hdr = { .type = request->hdr.type,
				    .flags = WEIR_RPC_REPLY | flags,
				    .id = request->hdr.id,
				    .took_ns = htonl(took_ns) };

	return rpc_socket_send(pool->socket.fd, &request->path, hdr, data, length);
}

static bool should_bounce(const struct rpc_worker_pool *pool, const struct weir_rpc_hdr *hdr)
{
	return pool->bounces && pool->queue_tier && hdr->tier > pool->queue_tier &&
	       hdr->parts == 1 && !(hdr->flags & (WEIR_RPC_BOUNCED | WEIR_RPC_CLONE));
}

static bool try_bounce(const struct rpc_worker_pool *pool, const struct rpc_message *request)
{
	struct weir_rpc_hdr hdr = request->hdr;

	hdr.flags |= WEIR_RPC_BOUNCE;
	return should_bounce(pool, &hdr) && !rpc_socket_send(pool->socket.fd, &request->path, hdr,
							     request->data, request->length);
}

static void bounce_from(struct rpc_worker_pool *pool, struct rpc_wait_list *list)
{
	struct rpc_wait_list kept = { 0 };
	struct rpc_message *request;

	while ((request = list_pop(list))) {
		if (try_bounce(pool, request)) {
			pool->stats.bounced++;
			free(request);
		} else {
			list_push(&kept, request);
		}
	}
	*list = kept;
}

/* An idle worker of the cheapest group that may run it. Among equals, self needs no waking. */
static struct rpc_worker *idle_worker(struct rpc_worker *self, unsigned int group)
{
	struct rpc_worker_pool *pool = self->pool;

	for (unsigned int i = 0; i < pool->worker_count; i++) {
		struct rpc_worker *worker = &pool->workers[i];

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

/* No request is overtaken here, since no worker is idle while a request that it may run waits. */
static void admit(struct rpc_worker *self, struct rpc_message *request)
{
	struct rpc_worker_pool *pool = self->pool;
	unsigned int group = pool->group_of[request->hdr.type];
	struct rpc_worker *worker = idle_worker(self, group);
	struct rpc_wait_list *list = &pool->waiting[group];

	if (worker) {
		worker->request = request;
		wake(self, worker);
	} else if (request->hdr.flags & WEIR_RPC_CLONE) {
		pool->stats.declined++;
		if (send_reply(pool, request, WEIR_RPC_DECLINED, 0, NULL, 0))
			pool->stats.dropped++;
		free(request);
	} else if (list->parts + request->hdr.parts > RPC_WAITING_PARTS) {
		pool->stats.dropped++;
		free(request);
	} else {
		pool->bounce_due |= should_bounce(pool, &request->hdr);
		list_push(list, request);
	}
}

static bool is_probe(const struct rpc_datagram *datagram)
{
	return !datagram->malformed && datagram->hdr.flags == WEIR_RPC_PROBE_FLAGS;
}

static void answer_probe(const struct rpc_worker_pool *pool, const struct rpc_datagram *probe)
{
	const struct weir_rpc_hdr hdr = { .flags = WEIR_RPC_REPLY | WEIR_RPC_PROBE,
					  .id = probe->hdr.id };

	rpc_socket_send(pool->socket.fd, &probe->path, hdr, NULL, 0);
}

static void take_in(struct rpc_worker *self, const struct rpc_datagram *datagram, uint64_t now)
{
	const unsigned int from_a_server = WEIR_RPC_REPLY | WEIR_RPC_BOUNCE | WEIR_RPC_DECLINED;
	const struct weir_rpc_hdr *hdr = &datagram->hdr;
	struct rpc_worker_pool *pool = self->pool;
	struct rpc_message *request;
	int err;

	if (is_probe(datagram)) {
		answer_probe(pool, datagram);
		return;
	}
	if (datagram->malformed || (hdr->flags & from_a_server)) {
		pool->stats.malformed++;
		return;
	}
	if (hdr->queue_tier && hdr->queue_tier != pool->queue_tier) {
		pool->queue_tier = hdr->queue_tier;
		pool->bounce_due = true;
	}
	err = rpc_assembly_add(&pool->assembly, datagram, now, &request);
	if (err == -EBADMSG)
		pool->stats.malformed++;
	else if (err)
		pool->stats.dropped++;
	else if (request)
		admit(self, request);
}

static void read_ahead(struct rpc_worker *self)
{
	struct rpc_worker_pool *pool = self->pool;
	uint64_t now = now_ns();
	int count = RPC_BATCH;

	rpc_assembly_expire(&pool->assembly, now);
	for (int round = 0; round < READ_AHEAD && count == RPC_BATCH; round++) {
		count = rpc_socket_receive(pool->socket.fd, pool->batch);
		for (int i = 0; i < count; i++)
			take_in(self, &pool->batch[i], now);
	}
	for (unsigned int group = 0; pool->bounce_due && group < group_count(pool); group++)
		bounce_from(pool, &pool->waiting[group]);
	pool->bounce_due = false;
}

/* A worker's own group comes first, so that cheaper requests that borrow it cannot starve those. */
static struct rpc_message *take_waiting(const struct rpc_worker *self)
{
	struct rpc_wait_list *waiting = self->pool->waiting;
	struct rpc_message *request = list_pop(&waiting[self->group]);

	for (unsigned int group = 0; !request && group < self->group; group++)
		request = list_pop(&waiting[group]);
	return request;
}

/* Exactly one idle worker waits on the socket, so that a datagram does not wake them all. */
static void keep_a_reader(struct rpc_worker *self)
{
	struct rpc_worker_pool *pool = self->pool;

	if (pool->reader && !pool->reader->request)
		return;
	pool->reader = self->request ? idle_worker(self, 0) : self;
	wake(self, pool->reader);
}

/* Returns whether the socket is readable. */
static bool sleep_until_woken(const struct rpc_worker *self, bool reading)
{
	struct pollfd fds[] = { { .fd = self->wake.fd, .events = POLLIN },
				{ .fd = reading ? self->pool->socket.fd : -1, .events = POLLIN } };
	eventfd_t wakes;

	if (poll(fds, ARRAY_SIZE(fds), -1) > 0 && fds[0].revents)
		eventfd_read(self->wake.fd, &wakes);
	return fds[1].revents;
}

const struct rpc_message *rpc_worker_pool_next(struct rpc_worker *worker)
{
	struct rpc_worker_pool *pool = worker->pool;
	const struct rpc_message *request;

	pthread_mutex_lock(&pool->lock);
	keep_a_reader(worker);
	if (!worker->request) {
		bool reading = pool->reader == worker, readable;

		pthread_mutex_unlock(&pool->lock);
		readable = sleep_until_woken(worker, reading);
		pthread_mutex_lock(&pool->lock);
		if (readable)
			read_ahead(worker);
		keep_a_reader(worker);
	}
	request = worker->request;
	pthread_mutex_unlock(&pool->lock);
	return request;
}

void rpc_worker_pool_finish(struct rpc_worker *worker, size_t length, uint64_t took_ns)
{
	struct rpc_worker_pool *pool = worker->pool;
	struct rpc_message *request;

	/*
	 * Reading comes before replying. What is there now came while the worker was busy, so a
	 * clone in it is declined; one that the reply prompts finds the worker idle.
	 */
	pthread_mutex_lock(&pool->lock);
	pool->stats.served++;
	read_ahead(worker);
	request = worker->request;
	worker->request = take_waiting(worker);
	pthread_mutex_unlock(&pool->lock);

	took_ns = took_ns ? MIN(took_ns, UINT32_MAX) : 1;
	if (length > WEIR_RPC_MAX_BYTES ||
	    send_reply(pool, request, 0, took_ns, worker->reply, length)) {
		pthread_mutex_lock(&pool->lock);
		pool->stats.dropped++;
		pthread_mutex_unlock(&pool->lock);
	}
	free(request);
}

void rpc_worker_pool_add_stats(struct rpc_worker_pool *pool, struct weir_rpc_stats *sum)
{
	pthread_mutex_lock(&pool->lock);
	rpc_assembly_expire(&pool->assembly, now_ns());
	sum->served += pool->stats.served;
	sum->bounced += pool->stats.bounced;
	sum->declined += pool->stats.declined;
	sum->malformed += pool->stats.malformed;
	sum->incomplete += pool->assembly.given_up;
	sum->dropped += pool->stats.dropped;
	pthread_mutex_unlock(&pool->lock);
}

void rpc_worker_pool_clear(struct rpc_worker_pool *pool)
{
	for (unsigned int group = 0; group < RPC_TYPES; group++)
		while (pool->waiting[group].first)
			free(list_pop(&pool->waiting[group]));
	rpc_assembly_clear(&pool->assembly);
}
