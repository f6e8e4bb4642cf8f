/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The maps that describe services and their queues, and how a ticket is carried in a packet. */
#pragma once

#include "net/base.h"

MAP(weir_services, ARRAY, __u32, struct weir_service, WEIR_MAX_SERVICES);
MAP(weir_plans, ARRAY, __u32, struct weir_plan, 2 * WEIR_MAX_SERVICES);
MAP(weir_queues, ARRAY, __u32, struct weir_queue, WEIR_MAX_QUEUES);
MAP(weir_loads, ARRAY, __u32, struct weir_load, WEIR_MAX_QUEUES);
MAP(weir_queue_ids, HASH, struct weir_queue_key, __u32, WEIR_MAX_QUEUES);

#define TICKET_PORTS (1U << WEIR_TICKET_PORT_BITS)

static __always_inline const struct weir_plan *plan_of(const struct weir_service *service,
						       __u32 index)
{
	return lookup(&weir_plans, 2 * index + service->plan);
}

/* How many of a ticket's bits travel in the id. */
static __always_inline __u32 id_bits(const struct weir_service *service)
{
	return service->id_at.length > 3 ? 32 - WEIR_TICKET_PORT_BITS : service->id_at.length * 8;
}

static __always_inline __u32 low_bits(__u32 count)
{
	return (1ULL << (count & 63)) - 1;
}

static __always_inline __u32 ticket_id(const struct weir_service *service, __u32 ticket)
{
	return ticket & low_bits(id_bits(service));
}

/* Which of the service's ports the ticket is sent from. */
static __always_inline __u32 ticket_port(const struct weir_service *service, __u32 ticket)
{
	return (ticket >> id_bits(service)) % TICKET_PORTS;
}

/* The service that a UDP port of the tickets' range belongs to. */
static __always_inline __u32 ticket_service(__u32 udp_port)
{
	return (udp_port - WEIR_FIRST_TICKET_PORT) / TICKET_PORTS;
}

/* Puts a ticket together again from the UDP port and the id that carried it. */
static __always_inline __u32 ticket_from(const struct weir_service *service, __u32 udp_port,
					 __u32 id)
{
	return (udp_port - WEIR_FIRST_TICKET_PORT) % TICKET_PORTS << id_bits(service) | id;
}

/* NULL unless the queue is the service's: it may have been deleted since the plan was read. */
static __always_inline const struct weir_queue *queue_of(__u32 service, __u32 index)
{
	const struct weir_queue *queue = lookup(&weir_queues, index);

	return queue && queue->state != WEIR_QUEUE_UNUSED && queue->service == service ? queue :
											 NULL;
}

static __always_inline __u32 endpoint_hash(const struct weir_addr *addr, __u16 port)
{
	__u64 hash = port;

	for (int i = 0; i < 4; i++) {
		hash = (hash + ((const __u32 *)addr)[i]) * 0x9e3779b97f4a7c15ULL;
		hash ^= hash >> 32;
	}
	return hash;
}

/* An assignment would go a byte at a time. */
static __always_inline void copy_addr(void *to, const void *from)
{
	for (int i = 0; i < 4; i++)
		((__u32 *)to)[i] = ((const __u32 *)from)[i];
}

/* The path to the queue. Where requests keep their source, path->local must hold the client. */
static __always_inline void ticket_path(struct weir_path *path, const struct weir_service *service,
					const struct weir_queue *queue, __u32 ticket)
{
	__u32 client[4];

	copy_addr(client, &path->local.addr);
	*path = queue->path;
	if (service->client_address == WEIR_CLIENT_SOURCE)
		copy_addr(&path->local.addr, client);
	path->local.port = WEIR_FIRST_TICKET_PORT + queue->service * TICKET_PORTS +
			   ticket_port(service, ticket);
}
