// SPDX-License-Identifier: MIT
#include "control/replicas/replica_set.h"

#include <sodium.h>

#include "control/open.h"
#include "control/replicas/command.h"
#include "control/service/queues.h"
#include "control/service/services.h"
#include "control/state/map.h"
#include "outlook.h"

#define FLUSH_AGAIN_NS (250 * NS_PER_MS)
#define AWAIT_NS       (250 * NS_PER_MS)

/* The set as it should be, given the service in the working copy. */
struct proposal {
	struct replica replicas[WEIR_MAX_REPLICAS];
	int places;
	int first;
	int owner[WEIR_MAX_QUEUES];    /* each queue's replica */
	bool fresh[WEIR_MAX_REPLICAS]; /* its place was empty, or another server's */
	bool changes;		       /* the working copy now differs from the pinned state */
};

static void log_change(const struct replica_set *set, const struct replica *replica,
		       const char *what, const char *why)
{
	logger_say(set->env->logger, "service %s: the replica at %s %s%.800s", set->config.name,
		   endpoint_text(&replica->path.peer).text, what, why ?: "");
}

static enum fitness fitness_of(const struct replica_set *set, unsigned int index)
{
	const struct weir_queue *queue = &set->env->service->queues[index];

	if (queue->state != WEIR_QUEUE_ACTIVE)
		return FITNESS_DRAINED;
	if (weir_is_out(&set->env->board->queues[index], now_ns()))
		return FITNESS_DOWN;
	return queue->path.ifindex || queue->kind != WEIR_QUEUE_REMOTE ? FITNESS_UP : FITNESS_DOWN;
}

static bool is_of(const struct weir_queue *queue, const struct replica *replica)
{
	return replica->exists && queue->server == replica->server &&
	       addr_equal(&queue->path.peer.addr, &replica->path.peer.addr);
}

/* Keeps the replicas whose queue still exists. Server numbers change with 'weir apply'. */
static void find_known(const struct replica_set *set, struct proposal *next)
{
	const struct service *service = set->env->service;

	for (int n = 0; n < next->places; n++) {
		struct replica *replica = &next->replicas[n];
		const struct weir_queue *queue = &service->queues[replica->queue];

		replica->exists = replica->exists && service_owns(service, replica->queue) &&
				  endpoint_equal(&queue->path.peer, &replica->path.peer);
		replica->server = queue->server;
		for (int other = 0; other < n; other++)
			replica->exists &= !is_of(queue, &next->replicas[other]);
		next->fresh[n] = !replica->exists;
	}
}

static int find_or_add(struct proposal *next, const struct weir_queue *queue, unsigned int index)
{
	int place = 0;

	for (int n = 0; n < next->places; n++)
		if (is_of(queue, &next->replicas[n]))
			return n;
	while (place < next->places && next->replicas[place].exists)
		place++;
	next->places += place == next->places;
	next->fresh[place] = true;
	next->replicas[place] = (struct replica){
		.exists = true, .server = queue->server, .queue = index, .path = queue->path
	};
	return place;
}

/* Picks the queue to use. It changes only for a fitter one, since one socket keeps the order. */
static void read_replica(const struct replica_set *set, struct proposal *next, int n)
{
	const struct service *service = set->env->service;
	struct replica *replica = &next->replicas[n];
	unsigned int start = replica->queue + replica->try_next_queue;
	bool found = false;

	replica->stale = replica->try_next_queue = false;
	for (unsigned int step = 0; step < WEIR_MAX_QUEUES; step++) {
		unsigned int i = (start + step) % WEIR_MAX_QUEUES;
		enum fitness fitness;

		if (next->owner[i] != n)
			continue;
		replica->stale |= service->queues[i].stale;
		if (service->queues[i].first)
			next->first = n;
		fitness = fitness_of(set, i);
		if (found && fitness <= replica->fitness)
			continue;
		replica->queue = i;
		replica->path = service->queues[i].path;
		replica->fitness = fitness;
		found = true;
	}
}

static int count_current(const struct proposal *next)
{
	int count = 0;

	for (int n = 0; n < next->places; n++)
		count += is_current(&next->replicas[n]);
	return count;
}

static void make_stale(struct replica *replica, const char *reason)
{
	if (!is_current(replica))
		return;
	replica->stale = true;
	replica->reason = reason;
}

/* Applies events and fitness. The last current replica never goes stale: it has missed nothing. */
static void find_stale(const struct weir_service *config, struct proposal *next)
{
	/* Servers that were in use together before any was the first have never been kept alike. */
	bool unrelated = !config->replica_term && count_current(next) > 1;
	enum fitness best = FITNESS_DRAINED;

	for (int n = 0; n < next->places; n++) {
		struct replica *replica = &next->replicas[n];

		if (unrelated)
			make_stale(replica, "no writes have been copied to it so far");
		else if (replica->event == EVENT_FLUSHED)
			replica->stale = false;
		else if (replica->event == EVENT_UNSAFE ||
			 (replica->event == EVENT_FAILED && count_current(next) > 1))
			make_stale(replica, replica->reason);
		if (is_current(replica))
			best = MAX(best, replica->fitness);
	}
	for (int n = 0; n < next->places; n++)
		if (next->replicas[n].fitness < best)
			make_stale(&next->replicas[n],
				   next->replicas[n].fitness == FITNESS_DRAINED ?
					   "it is drained" :
					   "none of its queues answers");
}

/*
 * The first stays so while it can, since it has the fullest cache. Boxes that share an address take
 * the earliest added instead, so that they agree without knowing each other's past.
 */
static void choose_first(struct weir_service *config, struct proposal *next)
{
	const int before = next->first;

	if (before != NO_REPLICA && is_current(&next->replicas[before]) && !config->shared)
		return;
	next->first = NO_REPLICA;
	for (int n = 0; n < next->places; n++)
		if (is_current(&next->replicas[n]) &&
		    (next->first == NO_REPLICA ||
		     next->replicas[n].server < next->replicas[next->first].server))
			next->first = n;
	/* The start is random, so that another box's tokens, or an earlier boot's, do not match. */
	if (next->first != NO_REPLICA && next->first != before)
		config->replica_term =
			(config->replica_term ?: randombytes_uniform(MAX_TERM)) % MAX_TERM + 1;
}

static int propose(const struct replica_set *set, struct proposal *next)
{
	struct service *service = set->env->service;
	int err = service_load(service, &set->env->state, set->index);

	if (err)
		return err;
	next->places = set->places;
	memcpy(next->replicas, set->replicas, set->places * sizeof(*next->replicas));
	next->first = NO_REPLICA;
	find_known(set, next);
	for (unsigned int i = 0; i < WEIR_MAX_QUEUES; i++)
		next->owner[i] = service_owns(service, i) && has_replicas(&service->config) ?
					 find_or_add(next, &service->queues[i], i) :
					 NO_REPLICA;
	for (int n = 0; n < next->places; n++) {
		next->replicas[n].exists &= has_replicas(&service->config);
		read_replica(set, next, n);
	}
	find_stale(&service->config, next);
	choose_first(&service->config, next);

	next->changes = set->moves_flush && service->config.protocol;
	if (set->moves_flush)
		service->config.flush_at_ns = set->flush_at_ns;
	for (unsigned int i = 0; i < WEIR_MAX_QUEUES && has_replicas(&service->config); i++) {
		struct weir_queue *queue = &service->queues[i];
		bool stale = next->owner[i] != NO_REPLICA && next->replicas[next->owner[i]].stale;
		bool first = !stale && next->owner[i] == next->first;

		if (!service_owns(service, i))
			continue;
		next->changes |= queue->stale != stale || queue->first != first;
		queue->stale = stale;
		queue->first = first;
	}
	return 0;
}

/* The term is saved first. A controller that dies halfway then only has a good token refused. */
static int save(struct service *service)
{
	bool owned[WEIR_MAX_QUEUES] = { false };

	for_each_queue(i, service)
		owned[i] = true;
	return map_set(service->state->services, service->index, &service->config) ?:
		       queues_save(service, owned)				   ?:
		       service_publish(service);
}

static int propose_and_save(const struct replica_set *set, struct proposal *next)
{
	struct state *state = &set->env->state;
	int err = propose(set, next);

	if (err || !next->changes)
		return err;
	/* Open the programs only while holding the lock, so that none outlives an upgrade here. */
	state->settings.build = 0;
	err = state_lock(state) ?: propose(set, next);
	if (!err && next->changes)
		err = save(set->env->service);
	state_unlock(state);
	state_close_programs(state);
	return err;
}

static void adopt_replica(struct replica_set *set, int n, const struct replica *next, bool fresh)
{
	struct replica *replica = &set->replicas[n];
	bool was_current = is_current(replica), was_stale = replica->exists && replica->stale;
	struct replica_socket sock = replica->sock;

	*replica = *next;
	replica->sock = sock;
	replica->event = EVENT_NONE;
	set->version += was_current && (fresh || !is_current(replica));
	if (fresh || !replica->exists || !replica->stale || replica->fitness == FITNESS_DRAINED)
		replica_socket_close(&replica->sock);
	if (!replica->exists)
		return;
	if (replica->stale && (fresh || !was_stale))
		log_change(set, replica, "is stale, and takes no requests until it is flushed: ",
			   replica->reason ?: "it is new, or has missed writes");
	if (replica->stale)
		return;
	if (was_stale && !fresh)
		log_change(set, replica, "is flushed, and in use", NULL);
	replica->was_silent = replica->refusal_logged = false;
	replica->flush_at_ns = 0;
	replica->reason = NULL;
}

void replica_set_update(struct replica_set *set)
{
	const __u32 term = set->config.replica_term;
	struct proposal next;
	int err = propose_and_save(set, &next);

	/* After a detach, the controller is about to stop. */
	if (err && err != -ENOENT && set->saved)
		logger_say(set->env->logger, "%s", last_error());
	set->saved = !err;
	if (err)
		return;
	set->config = set->env->service->config;
	set->moves_flush = false;
	set->places = next.places;
	set->first = next.first;
	set->version += term != set->config.replica_term;
	for (int n = 0; n < set->places; n++)
		adopt_replica(set, n, &next.replicas[n], next.fresh[n]);
	if (term != set->config.replica_term && set->first != NO_REPLICA)
		log_change(set, &set->replicas[set->first], "is the first, and decides writes",
			   NULL);
}

void replica_set_report(struct replica_set *set, int replica, const struct replica_socket *sock)
{
	struct replica *failed = &set->replicas[replica];

	failed->event = sock->state == SOCKET_UNSAFE ? EVENT_UNSAFE : EVENT_FAILED;
	failed->was_silent = failed->try_next_queue = sock->state != SOCKET_UNSAFE;
	failed->reason = sock->reason;
	replica_set_update(set);
}

void replica_set_delay_flush(struct replica_set *set, uint64_t at_ns)
{
	set->moves_flush = true;
	set->flush_at_ns = at_ns;
	replica_set_update(set);
}

/*
 * A server that was stopped runs the writes that wait in its sockets when it goes on, perhaps after
 * a flush that came to another thread. So one that was silent is flushed a second time.
 */
static void conclude_flush(struct replica_set *set, struct replica *replica, uint64_t now)
{
	struct replica_socket *sock = &replica->sock;
	bool answered = sock->state == SOCKET_ANSWERED;
	struct slice reply = message_slice(&sock->reply);
	bool flushed = answered && slice_is(take_line(&reply), "OK");

	if (answered && !flushed && !replica->refusal_logged)
		log_change(set, replica,
			   "refuses flush_all, and so stays stale; start it without -F", NULL);
	replica->refusal_logged |= answered && !flushed;
	if (flushed && !replica->was_silent)
		replica->event = EVENT_FLUSHED;
	replica->was_silent = replica->try_next_queue = !flushed;
	replica->flush_at_ns = now + FLUSH_AGAIN_NS;
	replica->awaited_until_ns = 0;
	replica_socket_close(sock);
	if (replica->event)
		replica_set_update(set);
}

static uint64_t recover(struct replica_set *set, struct replica *replica, uint64_t now)
{
	struct replica_socket *sock = &replica->sock;
	uint64_t due;

	if (sock->state == SOCKET_IDLE && now < replica->flush_at_ns)
		return replica->flush_at_ns;
	if (sock->state == SOCKET_IDLE) {
		replica->was_silent |= replica->fitness == FITNESS_DOWN;
		replica->awaited_until_ns = replica->was_silent ? 0 : now + AWAIT_NS;
		replica_socket_send(sock, set->env->epoll_fd, &replica->path,
				    slice_of("flush_all\r\n"), (struct sending){ 0 });
	}
	due = replica_socket_tick(sock, now);
	if (sock->state != SOCKET_WAITING) {
		conclude_flush(set, replica, now);
		return now;
	}
	if (now < replica->awaited_until_ns)
		return MIN(due, replica->awaited_until_ns);
	replica->was_silent = true;
	return due;
}

static bool is_recovering(const struct replica *replica)
{
	return replica->exists && replica->stale && replica->fitness != FITNESS_DRAINED;
}

uint64_t replica_set_recover(struct replica_set *set, uint64_t now)
{
	uint64_t due = UINT64_MAX;

	for (int n = 0; n < set->places && set->saved; n++) {
		uint64_t next = is_recovering(&set->replicas[n]) ?
					recover(set, &set->replicas[n], now) :
					UINT64_MAX;

		due = MIN(due, next);
	}
	return due;
}

bool replica_set_awaits(const struct replica_set *set, uint64_t now)
{
	for (int n = 0; n < set->places; n++) {
		const struct replica *replica = &set->replicas[n];

		if (is_recovering(replica) && !replica->was_silent &&
		    (replica->sock.state == SOCKET_IDLE ? now >= replica->flush_at_ns :
							  now < replica->awaited_until_ns))
			return true;
	}
	return false;
}

bool replica_set_can_serve(const struct replica_set *set)
{
	return set->first != NO_REPLICA && set->replicas[set->first].fitness != FITNESS_DRAINED;
}

void replica_set_init(struct replica_set *set, struct replica_env *env, __u32 index)
{
	*set = (struct replica_set){
		.env = env, .index = index, .first = NO_REPLICA, .saved = true
	};
	replica_set_update(set);
}

void replica_set_free(struct replica_set *set)
{
	for (int n = 0; n < set->places; n++)
		replica_socket_close(&set->replicas[n].sock);
}
