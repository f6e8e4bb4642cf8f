// SPDX-License-Identifier: MIT
#include "control/replicas/roster.h"

#include <sodium.h>
#include <stdio.h>

#include "control/open.h"
#include "control/replicas/command.h"
#include "control/service/newcomers.h"
#include "control/service/queues.h"
#include "control/state/map.h"
#include "outlook.h"

#define FLUSH_AGAIN_NS (250 * NS_PER_MS)
#define AWAIT_NS       (250 * NS_PER_MS)

/* The roster as it should be, given the service in the working copy. */
struct proposal {
	struct replica replicas[WEIR_MAX_REPLICAS];
	int places;
	int first;
	int owner[WEIR_MAX_QUEUES];    /* each queue's replica */
	bool fresh[WEIR_MAX_REPLICAS]; /* its place was empty, or another server's */
	bool changes;		       /* the working copy differs from what is pinned */
};

static void say(const struct roster *roster, const struct replica *replica, const char *what,
		const char *why)
{
	const struct replicas_owner *owner = &roster->tools->owner;
	char sentence[ERROR_LEN];

	snprintf(sentence, sizeof(sentence), "service %s: the replica at %s %s%.800s",
		 roster->config.name, endpoint_text(&replica->path.peer).text, what, why ?: "");
	owner->log(owner->context, sentence);
}

static enum fitness fitness_of(const struct roster *roster, unsigned int index)
{
	const struct weir_queue *queue = &roster->tools->service->queues[index];

	if (queue->state != WEIR_QUEUE_ACTIVE)
		return FITNESS_DRAINED;
	if (weir_is_out(&roster->tools->board->queues[index], now_ns()))
		return FITNESS_DOWN;
	return queue->path.ifindex || queue->kind != WEIR_QUEUE_REMOTE ? FITNESS_UP : FITNESS_DOWN;
}

static bool is_of(const struct weir_queue *queue, const struct replica *replica)
{
	return replica->exists && queue->server == replica->server &&
	       addr_equal(&queue->path.peer.addr, &replica->path.peer.addr);
}

/* 'weir apply' renumbers servers, so a replica is known by its queue. */
static void find_known(const struct roster *roster, struct proposal *next)
{
	const struct service *service = roster->tools->service;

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

/* It keeps its queue while none is fitter, so that its requests stay in one socket's order. */
static void read_replica(const struct roster *roster, struct proposal *next, int n)
{
	const struct service *service = roster->tools->service;
	struct replica *replica = &next->replicas[n];
	unsigned int start = replica->queue + replica->move_on;
	bool found = false;

	replica->stale = replica->move_on = false;
	for (unsigned int step = 0; step < WEIR_MAX_QUEUES; step++) {
		unsigned int i = (start + step) % WEIR_MAX_QUEUES;
		enum fitness fitness;

		if (next->owner[i] != n)
			continue;
		replica->stale |= service->queues[i].stale;
		if (service->queues[i].first)
			next->first = n;
		fitness = fitness_of(roster, i);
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

static void make_stale(struct replica *replica, const char *trouble)
{
	if (!is_current(replica))
		return;
	replica->stale = true;
	replica->trouble = trouble;
}

/* The last current replica stays so whatever ails it, since it has missed nothing. */
static void judge(const struct weir_service *config, struct proposal *next)
{
	/* Servers that were in use together before any was the first have never been kept alike. */
	bool unrelated = !config->replica_term && count_current(next) > 1;
	enum fitness best = FITNESS_DRAINED;

	for (int n = 0; n < next->places; n++) {
		struct replica *replica = &next->replicas[n];

		if (unrelated)
			make_stale(replica, "no writes have been copied to it so far");
		else if (replica->news == NEWS_FLUSHED)
			replica->stale = false;
		else if (replica->news == NEWS_UNSAFE ||
			 (replica->news == NEWS_FAILED && count_current(next) > 1))
			make_stale(replica, replica->trouble);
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

static int propose(const struct roster *roster, struct proposal *next)
{
	struct service *service = roster->tools->service;
	int err = service_load(service, &roster->tools->state, roster->index);

	if (err)
		return err;
	next->places = roster->places;
	memcpy(next->replicas, roster->replicas, roster->places * sizeof(*next->replicas));
	next->first = NO_REPLICA;
	find_known(roster, next);
	for (unsigned int i = 0; i < WEIR_MAX_QUEUES; i++)
		next->owner[i] = service_owns(service, i) && has_replicas(&service->config) ?
					 find_or_add(next, &service->queues[i], i) :
					 NO_REPLICA;
	for (int n = 0; n < next->places; n++) {
		next->replicas[n].exists &= has_replicas(&service->config);
		read_replica(roster, next, n);
	}
	judge(&service->config, next);
	choose_first(&service->config, next);

	next->changes = roster->moves_flush && service->config.protocol;
	if (roster->moves_flush)
		service->config.flush_at_ns = roster->flush_at_ns;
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

/* The term goes first: if the controller dies in between, a token is refused that was good. */
static int save(struct service *service)
{
	bool owned[WEIR_MAX_QUEUES] = { false };

	for_each_queue(i, service)
		owned[i] = true;
	return map_set(service->state->services, service->index, &service->config) ?:
		       queues_save(service, owned)				   ?:
		       service_publish(service);
}

static int propose_and_pin(const struct roster *roster, struct proposal *next)
{
	struct state *state = &roster->tools->state;
	int err = propose(roster, next);

	if (err || !next->changes)
		return err;
	/* Programs are held only under the lock, so that none outlives an upgrade here. */
	state->settings.build = 0;
	err = state_lock(state) ?: propose(roster, next);
	if (!err && next->changes)
		err = save(roster->tools->service);
	state_unlock(state);
	state_close_programs(state);
	return err;
}

static void adopt_replica(struct roster *roster, int n, const struct replica *next, bool fresh)
{
	struct replica *replica = &roster->replicas[n];
	bool was_current = is_current(replica), was_stale = replica->exists && replica->stale;
	struct replica_link link = replica->link;

	*replica = *next;
	replica->link = link;
	replica->news = NEWS_NONE;
	roster->version += was_current && (fresh || !is_current(replica));
	if (fresh || !replica->exists || !replica->stale || replica->fitness == FITNESS_DRAINED)
		replica_link_close(&replica->link);
	if (!replica->exists)
		return;
	if (replica->stale && (fresh || !was_stale))
		say(roster, replica, "is stale, and takes no requests until it is flushed: ",
		    replica->trouble ?: "it is new, or has missed writes");
	if (replica->stale)
		return;
	if (was_stale && !fresh)
		say(roster, replica, "is flushed, and in use", NULL);
	replica->was_away = replica->complained = false;
	replica->flush_at_ns = 0;
	replica->trouble = NULL;
}

void roster_update(struct roster *roster)
{
	const __u32 term = roster->config.replica_term;
	const struct replicas_owner *owner = &roster->tools->owner;
	struct proposal next;
	int err = propose_and_pin(roster, &next);

	/* After a detach, the controller is about to stop. */
	if (err && err != -ENOENT && roster->pinned)
		owner->log(owner->context, last_error());
	roster->pinned = !err;
	if (err)
		return;
	roster->config = roster->tools->service->config;
	roster->moves_flush = false;
	roster->places = next.places;
	roster->first = next.first;
	roster->version += term != roster->config.replica_term;
	for (int n = 0; n < roster->places; n++)
		adopt_replica(roster, n, &next.replicas[n], next.fresh[n]);
	if (term != roster->config.replica_term && roster->first != NO_REPLICA)
		say(roster, &roster->replicas[roster->first], "is the first, and decides writes",
		    NULL);
}

void roster_report(struct roster *roster, int replica, const struct replica_link *link)
{
	struct replica *troubled = &roster->replicas[replica];

	troubled->news = link->state == LINK_UNSAFE ? NEWS_UNSAFE : NEWS_FAILED;
	troubled->was_away = troubled->move_on = link->state != LINK_UNSAFE;
	troubled->trouble = link->trouble;
	roster_update(roster);
}

void roster_set_flush(struct roster *roster, uint64_t at_ns)
{
	roster->moves_flush = true;
	roster->flush_at_ns = at_ns;
	roster_update(roster);
}

/*
 * A server that was stopped runs the writes that wait in its sockets when it goes on, perhaps after
 * a flush that came to another thread. So one that was away is flushed a second time.
 */
static void conclude_flush(struct roster *roster, struct replica *replica, uint64_t now)
{
	struct replica_link *link = &replica->link;
	bool answered = link->state == LINK_ANSWERED;
	struct slice reply = message_slice(&link->reply);
	bool flushed = answered && slice_is(take_line(&reply), "OK");

	if (answered && !flushed && !replica->complained)
		say(roster, replica, "refuses flush_all, and so stays stale; start it without -F",
		    NULL);
	replica->complained |= answered && !flushed;
	if (flushed && !replica->was_away)
		replica->news = NEWS_FLUSHED;
	replica->was_away = replica->move_on = !flushed;
	replica->flush_at_ns = now + FLUSH_AGAIN_NS;
	replica->awaited_until_ns = 0;
	replica_link_close(link);
	if (replica->news)
		roster_update(roster);
}

static uint64_t recover(struct roster *roster, struct replica *replica, uint64_t now)
{
	struct replica_link *link = &replica->link;
	uint64_t due;

	if (link->state == LINK_IDLE && now < replica->flush_at_ns)
		return replica->flush_at_ns;
	if (link->state == LINK_IDLE) {
		replica->was_away |= replica->fitness == FITNESS_DOWN;
		replica->awaited_until_ns = replica->was_away ? 0 : now + AWAIT_NS;
		replica_link_send(link, roster->tools->epoll_fd, &replica->path,
				  slice_of("flush_all\r\n"), (struct sending){ 0 });
	}
	due = replica_link_tick(link, now);
	if (link->state != LINK_WAITING) {
		conclude_flush(roster, replica, now);
		return now;
	}
	if (now < replica->awaited_until_ns)
		return MIN(due, replica->awaited_until_ns);
	replica->was_away = true;
	return due;
}

static bool is_recovering(const struct replica *replica)
{
	return replica->exists && replica->stale && replica->fitness != FITNESS_DRAINED;
}

uint64_t roster_recover(struct roster *roster, uint64_t now)
{
	uint64_t due = UINT64_MAX;

	for (int n = 0; n < roster->places && roster->pinned; n++) {
		uint64_t next = is_recovering(&roster->replicas[n]) ?
					recover(roster, &roster->replicas[n], now) :
					UINT64_MAX;

		due = MIN(due, next);
	}
	return due;
}

bool roster_awaits(const struct roster *roster, uint64_t now)
{
	for (int n = 0; n < roster->places; n++) {
		const struct replica *replica = &roster->replicas[n];

		if (is_recovering(replica) && !replica->was_away &&
		    (replica->link.state == LINK_IDLE ? now >= replica->flush_at_ns :
							now < replica->awaited_until_ns))
			return true;
	}
	return false;
}

bool roster_can_serve(const struct roster *roster)
{
	return roster->first != NO_REPLICA &&
	       roster->replicas[roster->first].fitness != FITNESS_DRAINED;
}

void roster_init(struct roster *roster, struct replica_tools *tools, __u32 index)
{
	*roster = (struct roster){
		.tools = tools, .index = index, .first = NO_REPLICA, .pinned = true
	};
	roster_update(roster);
}

void roster_free(struct roster *roster)
{
	for (int n = 0; n < roster->places; n++)
		replica_link_close(&roster->replicas[n].link);
}
