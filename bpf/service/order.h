/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Keeping each client's requests in its order, wherever a write is involved.
 *
 * A queue executes the requests from one source port in the order that they were sent. So while a
 * client has a write pending, its later requests follow that write, to the same queue and from the
 * same port. Reads alone go wherever the policy says. A write that comes while such reads are
 * pending in several places cannot follow them all, so it waits for them in the controller.
 */
#pragma once

#include "service/kernel_path.h"
#include "service/picking.h"
#include "service/request_state.h"
#include "service/services.h"

/* For this long after a write its client's reads follow each other, so that the next need not wait.
 */
#define WRITER_NS 100000000ULL
/* A request that was scheduled this much later than another has not overtaken it on the way. */
#define OVERTAKING_NS 1000000ULL
/* Once the controller has missed this often the requests that are counted as diverted, they are
 * lost. */
#define MOST_MISSES 8

struct client_map {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct weir_client);
	__uint(max_entries, WEIR_CLIENT_ENTRIES);
};

MAP_OF_MAPS(weir_clients, ARRAY, struct client_map, WEIR_MAX_SERVICES);
/* Linux 6.1 allows no lock inside an inner map. */
MAP(weir_locks, ARRAY, __u32, struct weir_client_lock, WEIR_CLIENT_LOCKS);

static __always_inline __u32 client_entry(const struct weir_endpoint *client)
{
	return endpoint_hash(&client->addr, client->port) % WEIR_CLIENT_ENTRIES;
}

static __always_inline struct weir_client *client_at(__u32 service, __u32 entry)
{
	void *map = lookup(&weir_clients, service);

	return map ? lookup(map, entry) : NULL;
}

static __always_inline struct weir_client_lock *lock_of(__u32 entry)
{
	return lookup(&weir_locks, entry % WEIR_CLIENT_LOCKS);
}

static __always_inline bool is_stalled(const struct weir_outlook *outlook, __u64 now)
{
	return weir_is_silent(outlook, now, 0) || weir_is_out(outlook, now);
}

/* For when all that the client had sent by sent_ns is known to be done or lost. */
__global int forget_pending(const struct weir_errand *errand, __u64 sent_ns)
{
	struct weir_client *client =
		errand ? client_at(errand->service, errand->client_entry) : NULL;
	struct weir_client_lock *lock = client ? lock_of(errand->client_entry) : NULL;

	if (!lock)
		return 0;
	bpf_spin_lock(&lock->lock);
	if (client->sent_ns == sent_ns)
		client->since_ns = 0;
	bpf_spin_unlock(&lock->lock);
	return 0;
}

/* Whether one of the service's queues may hold one of the client's pending requests. */
__global int may_hold_pending(const struct weir_errand *errand, const struct weir_client *client,
			      __u32 queue, __u64 timeout_ns)
{
	const struct weir_board *board = lookup(&weir_board, 0);
	const struct weir_load *load = lookup(&weir_loads, queue);
	const struct weir_outlook *outlook;

	if (!errand || !client || !board || !load || !(client->queues >> queue % 64 & 1) ||
	    !queue_of(errand->service, queue))
		return false;
	outlook = &board->queues[queue % WEIR_MAX_QUEUES];
	if (weir_is_refusing(outlook) || load->answered_ns > client->sent_ns + OVERTAKING_NS)
		return false;
	if (outlook->outstanding || is_stalled(outlook, errand->now))
		return errand->now < load->ledger.last_sent_ns + timeout_ns;
	/* An idle queue may still have a quiet write on its way to it. */
	return client->wrote && errand->now < client->sent_ns + WEIR_SILENCE_NS;
}

/* Looks at every queue, so this is only for a request that waits in the controller. */
__global int has_pending(const struct weir_errand *errand, const struct weir_client *client,
			 __u64 timeout_ns)
{
	if (!errand || !client || errand->now >= client->sent_ns + timeout_ns)
		return false;
#pragma clang loop unroll(disable)
	for (__u32 queue = 0; queue < WEIR_MAX_QUEUES; queue++)
		if (may_hold_pending(errand, client, queue, timeout_ns))
			return true;
	return false;
}

/* What can be told at a glance of a client's pending requests. */
enum pending {
	PENDING_NONE,
	PENDING_IN_LINE, /* they are all in one queue, where the next can go too */
	PENDING_APART,	 /* they are spread, or their queue takes no more */
};

__global int judge_pending(const struct weir_errand *errand, struct weir_client *client,
			   __u64 timeout_ns)
{
	const struct weir_board *board = lookup(&weir_board, 0);
	const struct weir_outlook *outlook;
	const struct weir_queue *queue;
	const struct weir_load *load;

	if (!errand || !client || !board ||
	    (!client->wrote && errand->now >= client->sent_ns + timeout_ns))
		return PENDING_NONE;
	if (client->spread)
		return PENDING_APART;
	queue = queue_of(errand->service, client->queue);
	load = lookup(&weir_loads, client->queue);
	outlook = &board->queues[client->queue % WEIR_MAX_QUEUES];
	if (!queue || !load || weir_is_refusing(outlook) ||
	    load->port_answered_ns[client->port % TICKET_PORTS] > client->sent_ns + OVERTAKING_NS)
		return PENDING_NONE;
	/* A silent queue may only be stalled, and would execute its writes after any sent
	 * elsewhere. */
	if (!is_stalled(outlook, errand->now))
		client->alive_ns = errand->now;
	else if (!client->wrote)
		return PENDING_APART;
	else if (errand->now >= client->alive_ns + WEIR_LIFETIME_TIMEOUTS * timeout_ns)
		return PENDING_NONE;
	return queue->state == WEIR_QUEUE_ACTIVE ? PENDING_IN_LINE : PENDING_APART;
}

/*
 * Whether the request can be sent now. If it must follow its client's earlier ones, this gives the
 * errand their queue and port. One that has to wait, and has no controller to wait in, goes on.
 */
__global int find_turn(struct weir_errand *errand, const struct weir_service *service, bool resumed)
{
	struct weir_client *client =
		errand ? client_at(errand->service, errand->client_entry) : NULL;
	enum pending pending;
	bool writes, bound;
	__u64 sent_ns;

	if (!client || !service)
		return true;
	writes = errand->request.traits & WEIR_REQUEST_WRITES;
	if (!resumed && client->diverted && (writes || client->diverted_write) && has_controller())
		return false;
	/* Else the reads of another client that has the same entry could hold a write for ever. */
	bound = writes || client->wrote || (resumed && client->write_waits);
	if (resumed && writes)
		client->write_waits = false;
	if (!client->since_ns || (!bound && errand->now >= client->wrote_ns + WRITER_NS))
		return true;

	sent_ns = client->sent_ns;
	pending = judge_pending(errand, client, weir_timeout_ns(service));
	/* A replicated write goes to every server, so it can follow nothing. */
	if (pending == PENDING_APART || (pending == PENDING_IN_LINE && service->copies_writes)) {
		if (!bound)
			return true;
		if (resumed ? has_pending(errand, client, weir_timeout_ns(service)) :
			      has_controller()) {
			client->write_waits |= writes;
			return false;
		}
		pending = PENDING_NONE;
	}
	if (pending == PENDING_NONE)
		return !forget_pending(errand, sent_ns);
	errand->queue = client->queue;
	errand->port = client->port;
	return true;
}

/* For a request that has been filed with its queue. */
__global int note_pending(const struct weir_errand *errand, const struct weir_service *service)
{
	struct weir_client *client =
		errand ? client_at(errand->service, errand->client_entry) : NULL;
	struct weir_client_lock *lock = client ? lock_of(errand->client_entry) : NULL;
	bool waits;
	__u8 port;

	if (!lock || !service)
		return 0;
	port = ticket_port(service, errand->request.ticket);
	waits = errand->request.state == WEIR_REQUEST_WAITING;
	bpf_spin_lock(&lock->lock);
	if (client->since_ns) {
		client->spread |= client->queue != errand->queue || client->port != port;
	} else {
		client->since_ns = client->alive_ns = errand->now;
		client->queues = client->waiting = client->spread = client->unsure = client->wrote =
			0;
	}
	client->sent_ns = errand->now;
	client->queue = errand->queue;
	client->port = port;
	client->queues |= 1ULL << errand->queue % 64;
	client->waiting += waits;
	client->unsure |= !waits || errand->request.traits & WEIR_REQUEST_SEVERAL;
	if (errand->request.traits & WEIR_REQUEST_WRITES) {
		client->wrote = true;
		client->wrote_ns = errand->now;
	}
	bpf_spin_unlock(&lock->lock);
	return 0;
}

/* For a request's first reply. The errand holds the request. */
__global int note_answered(const struct weir_errand *errand)
{
	const struct weir_service *service =
		errand ? lookup(&weir_services, errand->service) : NULL;
	struct weir_load *load = service ? lookup(&weir_loads, errand->queue) : NULL;
	__u32 entry = load ? client_entry(&errand->request.client.peer) : 0;
	struct weir_client *client = load ? client_at(errand->service, entry) : NULL;
	struct weir_client_lock *lock = client ? lock_of(entry) : NULL;
	__u64 done_ns;

	if (!lock)
		return 0;
	/* What was sent to its queue and port up to then is done. A stale value here only errs
	 * towards waiting. */
	done_ns = errand->request.sent_ns - !!(errand->request.traits & WEIR_REQUEST_SEVERAL);
	load->answered_ns = done_ns;
	load->port_answered_ns[ticket_port(service, errand->request.ticket)] = done_ns;
	bpf_spin_lock(&lock->lock);
	if (client->since_ns && errand->request.sent_ns >= client->since_ns) {
		client->waiting -= errand->first && client->waiting;
		if (!client->spread && done_ns >= client->wrote_ns)
			client->wrote = false;
		if ((!client->spread && done_ns >= client->sent_ns) ||
		    (!client->waiting && !client->unsure))
			client->since_ns = 0;
	}
	bpf_spin_unlock(&lock->lock);
	return 0;
}

/* For a request that takes the kernel's path, which its client's later ones must not overtake. */
__global int note_diverted(const struct weir_errand *errand)
{
	struct weir_client *client =
		errand ? client_at(errand->service, errand->client_entry) : NULL;
	struct weir_client_lock *lock = client ? lock_of(errand->client_entry) : NULL;

	if (!lock)
		return 0;
	bpf_spin_lock(&lock->lock);
	if (!client->diverted)
		client->write_waits = client->diverted_write = client->misses = 0;
	client->diverted += client->diverted < 0xffff;
	client->diverted_write |= errand->request.traits & WEIR_REQUEST_WRITES;
	client->diverted_ns = errand->now;
	bpf_spin_unlock(&lock->lock);
	return 0;
}

/*
 * For when the controller is done with a diverted request. It last had none of that client's left
 * at empty_at_ns, which shows when the firewall or a full socket has dropped some that are counted.
 */
__global int finish_diverted(__u32 service, const struct weir_endpoint *endpoint, __u64 empty_at_ns)
{
	__u32 entry = endpoint ? client_entry(endpoint) : 0;
	struct weir_client *client = endpoint ? client_at(service, entry) : NULL;
	struct weir_client_lock *lock = client ? lock_of(entry) : NULL;

	if (!lock)
		return 0;
	bpf_spin_lock(&lock->lock);
	client->diverted -= !!client->diverted;
	if (client->diverted && empty_at_ns > client->diverted_ns &&
	    ++client->misses >= MOST_MISSES)
		client->diverted = 0;
	bpf_spin_unlock(&lock->lock);
	return 0;
}
