/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Keeping each client's requests in its order, wherever a write is involved.
 *
 * A request is pending while its server may not have executed it. A queue executes the requests
 * from one source port in the order that they were sent. So while a client has a write pending, its
 * later requests follow that write, to the same queue and from the same port. Reads alone go
 * wherever the policy says. A write that comes while reads are pending in several places cannot
 * follow them all, so it is diverted, and waits for them in the controller.
 */
#pragma once

#include "service/divert.h"
#include "service/picking.h"
#include "service/scratch.h"
#include "service/services.h"

/* For this long after a write, a client's reads keep to one queue, so its next need not wait. */
#define WRITER_NS 100000000ULL
/* A request that was scheduled this much later than another has not overtaken it on the way. */
#define OVERTAKING_NS 1000000ULL
/*
 * How often the controller must find no diverted request before those counted are taken for lost.
 */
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

/* Takes the lock of a client's entry and returns the entry, or returns NULL and takes nothing. */
static __always_inline struct weir_client *lock_client(__u32 service, __u32 entry,
						       struct bpf_spin_lock **lock)
{
	struct weir_client *client = client_at(service, entry);
	struct weir_client_lock *found =
		client ? lookup(&weir_locks, entry % WEIR_CLIENT_LOCKS) : NULL;

	if (!found)
		return NULL;
	*lock = &found->lock;
	bpf_spin_lock(*lock);
	return client;
}

static __always_inline bool is_stalled(const struct weir_outlook *outlook, __u64 now)
{
	return weir_is_silent(outlook, now, 0) || weir_is_out(outlook, now);
}

/* Notes that all that the client had sent by sent_ns is done or lost, unless it has sent more. */
__global int forget_pending(const struct weir_errand *scratch, __u64 sent_ns)
{
	struct bpf_spin_lock *lock;
	struct weir_client *client =
		scratch ? lock_client(scratch->service, scratch->client_entry, &lock) : NULL;

	if (!client)
		return 0;
	if (client->sent_ns == sent_ns)
		client->since_ns = 0;
	bpf_spin_unlock(lock);
	return 0;
}

/* Whether one of the service's queues may hold one of the client's pending requests. */
__global int may_hold_pending(const struct weir_errand *scratch, const struct weir_client *client,
			      __u32 queue, __u64 timeout_ns)
{
	const struct weir_load *load = lookup(&weir_loads, queue);
	const struct weir_outlook *outlook = outlook_of(queue);

	if (!scratch || !client || !outlook || !load || !(client->queues >> queue % 64 & 1) ||
	    !queue_of(scratch->service, queue))
		return false;
	if (outlook->refusing || load->answered_ns > client->sent_ns + OVERTAKING_NS)
		return false;
	if (outlook->outstanding || is_stalled(outlook, scratch->now))
		return scratch->now < load->ledger.last_sent_ns + timeout_ns;
	/* An idle queue may still have a quiet write on its way to it. */
	return client->wrote && scratch->now < client->sent_ns + WEIR_SILENCE_NS;
}

/* The exact answer, for a request that waits in the controller. It looks at every queue. */
__global int has_pending(const struct weir_errand *scratch, const struct weir_client *client,
			 __u64 timeout_ns)
{
	if (!scratch || !client || scratch->now >= client->sent_ns + timeout_ns)
		return false;
#pragma clang loop unroll(disable)
	for (__u32 queue = 0; queue < WEIR_MAX_QUEUES; queue++)
		if (may_hold_pending(scratch, client, queue, timeout_ns))
			return true;
	return false;
}

/* What the client's entry and its last queue show of its pending requests. */
enum pending {
	PENDING_NONE,
	PENDING_IN_LINE, /* they are all in one queue, where the next can go too */
	PENDING_APART,	 /* they are in several queues, or in one that takes no more */
};

__global int classify_pending(const struct weir_errand *scratch, struct weir_client *client,
			      __u64 timeout_ns)
{
	const struct weir_outlook *outlook;
	const struct weir_queue *queue;
	const struct weir_load *load;

	if (!scratch || !client || (!client->wrote && scratch->now >= client->sent_ns + timeout_ns))
		return PENDING_NONE;
	if (client->spread)
		return PENDING_APART;
	queue = queue_of(scratch->service, client->queue);
	load = lookup(&weir_loads, client->queue);
	outlook = outlook_of(client->queue);
	if (!queue || !load || !outlook || outlook->refusing ||
	    load->port_answered_ns[client->port % TICKET_PORTS] > client->sent_ns + OVERTAKING_NS)
		return PENDING_NONE;
	/* A silent queue may only be stalled, and would execute its writes after any sent
	 * elsewhere. */
	if (!is_stalled(outlook, scratch->now))
		client->alive_ns = scratch->now;
	else if (!client->wrote)
		return PENDING_APART;
	else if (scratch->now >= client->alive_ns + WEIR_LIFETIME_TIMEOUTS * timeout_ns)
		return PENDING_NONE;
	return queue->state == WEIR_QUEUE_ACTIVE ? PENDING_IN_LINE : PENDING_APART;
}

/*
 * Whether the request can be sent now. If it must follow its client's earlier ones, this sets
 * scratch->queue and scratch->port. With no controller to wait in, any request can be sent.
 */
__global int may_send_now(struct weir_errand *scratch, const struct weir_service *service,
			  bool resumed)
{
	struct weir_client *client =
		scratch ? client_at(scratch->service, scratch->client_entry) : NULL;
	enum pending pending;
	bool writes, bound;
	__u64 sent_ns;

	if (!client || !service)
		return true;
	writes = scratch->request.traits & WEIR_REQUEST_WRITES;
	if (!resumed && client->diverted && (writes || client->diverted_write) && has_controller())
		return false;
	/* Reads that come after a waiting write wait too. Otherwise those of another client that
	 * shares this entry could keep the write waiting for ever. */
	bound = writes || client->wrote || (resumed && client->write_waits);
	if (resumed && writes)
		client->write_waits = false;
	if (!client->since_ns || (!bound && scratch->now >= client->wrote_ns + WRITER_NS))
		return true;

	sent_ns = client->sent_ns;
	pending = classify_pending(scratch, client, weir_timeout_ns(service));
	/* A replicated write goes to every server, so it can follow nothing. */
	if (pending == PENDING_APART || (pending == PENDING_IN_LINE && service->copies_writes)) {
		if (!bound)
			return true;
		if (resumed ? has_pending(scratch, client, weir_timeout_ns(service)) :
			      has_controller()) {
			client->write_waits |= writes;
			return false;
		}
		pending = PENDING_NONE;
	}
	if (pending == PENDING_NONE)
		return !forget_pending(scratch, sent_ns);
	scratch->queue = client->queue;
	scratch->port = client->port;
	return true;
}

/* Adds a request that has got its ticket to its client's pending ones. */
__global int note_pending(const struct weir_errand *scratch, const struct weir_service *service)
{
	struct bpf_spin_lock *lock;
	struct weir_client *client;
	bool waits;
	__u8 port;

	if (!scratch || !service)
		return 0;
	port = ticket_port(service, scratch->request.ticket);
	waits = scratch->request.state == WEIR_REQUEST_WAITING;
	client = lock_client(scratch->service, scratch->client_entry, &lock);
	if (!client)
		return 0;
	if (client->since_ns) {
		client->spread |= client->queue != scratch->queue || client->port != port;
	} else {
		client->since_ns = client->alive_ns = scratch->now;
		client->queues = client->waiting = client->spread = client->unsure = client->wrote =
			0;
	}
	client->sent_ns = scratch->now;
	client->queue = scratch->queue;
	client->port = port;
	client->queues |= 1ULL << scratch->queue % 64;
	client->waiting += waits;
	client->unsure |= !waits || scratch->request.traits & WEIR_REQUEST_SEVERAL;
	if (scratch->request.traits & WEIR_REQUEST_WRITES) {
		client->wrote = true;
		client->wrote_ns = scratch->now;
	}
	bpf_spin_unlock(lock);
	return 0;
}

/* For a request's first reply, with the request in the scratch area. */
__global int note_answered(const struct weir_errand *scratch)
{
	const struct weir_service *service =
		scratch ? lookup(&weir_services, scratch->service) : NULL;
	struct weir_load *load = service ? lookup(&weir_loads, scratch->queue) : NULL;
	struct bpf_spin_lock *lock;
	struct weir_client *client;
	__u64 done_ns;

	if (!load)
		return 0;
	/* All that was sent to this queue and port up to this request is done; but its own further
	 * commands may not be. These stores need no lock, since an old value only makes a client
	 * wait. */
	done_ns = scratch->request.sent_ns - !!(scratch->request.traits & WEIR_REQUEST_SEVERAL);
	load->answered_ns = done_ns;
	load->port_answered_ns[ticket_port(service, scratch->request.ticket)] = done_ns;
	client = lock_client(scratch->service, client_entry(&scratch->request.client.peer), &lock);
	if (!client)
		return 0;
	if (client->since_ns && scratch->request.sent_ns >= client->since_ns) {
		client->waiting -= scratch->first && client->waiting;
		if (!client->spread && done_ns >= client->wrote_ns)
			client->wrote = false;
		if ((!client->spread && done_ns >= client->sent_ns) ||
		    (!client->waiting && !client->unsure))
			client->since_ns = 0;
	}
	bpf_spin_unlock(lock);
	return 0;
}

/* Counts a request that takes the slow path, so that its client's later ones do not overtake it. */
__global int note_diverted(const struct weir_errand *scratch)
{
	struct bpf_spin_lock *lock;
	struct weir_client *client =
		scratch ? lock_client(scratch->service, scratch->client_entry, &lock) : NULL;

	if (!client)
		return 0;
	if (!client->diverted)
		client->write_waits = client->diverted_write = client->misses = 0;
	client->diverted += client->diverted < 0xffff;
	client->diverted_write |= scratch->request.traits & WEIR_REQUEST_WRITES;
	client->diverted_ns = scratch->now;
	bpf_spin_unlock(lock);
	return 0;
}

/*
 * Uncounts a diverted request that the controller has finished. If it holds no other of this
 * client's, empty_at_ns is when its socket was last empty. Requests that were diverted before then
 * and are still counted have probably been dropped, by the firewall or by a full socket.
 */
__global int finish_diverted(__u32 service, const struct weir_endpoint *endpoint, __u64 empty_at_ns)
{
	struct bpf_spin_lock *lock;
	struct weir_client *client =
		endpoint ? lock_client(service, client_entry(endpoint), &lock) : NULL;

	if (!client)
		return 0;
	client->diverted -= !!client->diverted;
	if (client->diverted && empty_at_ns > client->diverted_ns &&
	    ++client->misses >= MOST_MISSES)
		client->diverted = 0;
	bpf_spin_unlock(lock);
	return 0;
}
