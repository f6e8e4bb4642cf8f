/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Sending a service's requests to its queues, and their replies back to the clients. */
#ifndef WEIR_BPF_SCHEDULE_H
#define WEIR_BPF_SCHEDULE_H

#include "forward.h"
#include "memcached.h"
#include "payload.h"
#include "pick.h"
#include "requests.h"

MAP(weir_services, ARRAY, __u32, struct weir_service, WEIR_MAX_SERVICES);
MAP(weir_plans, ARRAY, __u32, struct weir_plan, 2 * WEIR_MAX_SERVICES);
MAP(weir_turns, PERCPU_ARRAY, __u32, struct weir_turns, WEIR_MAX_SERVICES);
MAP(weir_queues, ARRAY, __u32, struct weir_queue, WEIR_MAX_QUEUES);
MAP(weir_queue_ids, HASH, struct weir_queue_key, __u32, WEIR_MAX_QUEUES);

#define TICKET_PORTS (1U << WEIR_TICKET_PORT_BITS)

/* How many of a ticket's bits travel in the id. */
static __always_inline __u32 id_bits(const struct weir_service *service)
{
	return service->id_at.length > 3 ? 32 - WEIR_TICKET_PORT_BITS : service->id_at.length * 8;
}

static __always_inline __u32 low_bits(__u32 count)
{
	return (1ULL << (count & 63)) - 1;
}

static __always_inline const struct weir_plan *plan_of(const struct weir_service *service,
						       __u32 index)
{
	return lookup(&weir_plans, 2 * index + service->plan);
}

/* The request's type, perhaps with TYPE_QUIET, or -1 if it is too short. */
__global int request_type(struct xdp_md *ctx, const struct frame *frame, __u32 index)
{
	const struct weir_service *service = lookup(&weir_services, index);
	const struct weir_plan *plan;
	__u64 value;

	if (!frame || !service)
		return -1;
	if (service->protocol == WEIR_PROTOCOL_MEMCACHED)
		return memcached_type(ctx, frame);
	plan = plan_of(service, index);
	if (!plan || !read_field(ctx, frame, service->type_at, &value))
		return -1;
	return (int)weir_raw_type(plan, value, service->type_at.length);
}

static __always_inline __u32 flow_hash(const struct weir_endpoint *client)
{
	__u64 hash = client->port;

	for (int i = 0; i < 4; i++) {
		hash = (hash + addr_words(&client->addr)[i]) * 0x9e3779b97f4a7c15ULL;
		hash ^= hash >> 32;
	}
	return hash;
}

/* The index of the queue for a request, or -1 if the service has none in use. */
__global int choose_queue(const struct frame *frame, __u32 index, __u32 type)
{
	const struct weir_service *service = lookup(&weir_services, index);
	struct weir_turns *turns = lookup(&weir_turns, index);
	const struct weir_plan *plan;

	if (!frame || !service || !turns)
		return -1;
	plan = plan_of(service, index);
	if (!plan || !plan->count)
		return -1;
	return (int)weir_pick_queue(plan, service->policy, turns, type,
				    flow_hash(&frame->back.peer));
}

__global int schedule_request(struct xdp_md *ctx, struct frame *frame, __u32 index)
{
	const struct weir_service *service = lookup(&weir_services, index);
	struct weir_request request = {};
	const struct weir_queue *queue;
	struct weir_path path;
	int type, chosen;
	__u32 bits;

	if (!frame || !service)
		return DROP(internal);
	type = request_type(ctx, frame, index);
	if (type < 0 || !read_field(ctx, frame, service->id_at, &request.client_id))
		return DROP(short_request);
	chosen = choose_queue(frame, index, type);
	queue = lookup(&weir_queues, chosen);
	/* The plan may have been replaced, and the queue deleted, since it was read. */
	if (!queue || queue->state == WEIR_QUEUE_UNUSED || queue->service != index)
		return DROP(no_queue);

	bits = id_bits(service);
	request.client = frame->back;
	request.state = type & TYPE_QUIET ? WEIR_REQUEST_SETTLED : WEIR_REQUEST_WAITING;
	if (!remember_request(chosen, type, low_bits(bits + WEIR_TICKET_PORT_BITS), &request))
		return DROP(table_full);

	find_payload_sum(ctx, frame);
	if (!replace_field(ctx, frame, service->id_at, request.client_id,
			   request.ticket & low_bits(bits)))
		return DROP(internal);
	path = queue->path;
	path.local.port = WEIR_FIRST_TICKET_PORT + index * TICKET_PORTS + (request.ticket >> bits);
	COUNT(requests);
	return forward(ctx, frame, &path);
}

/* The index of the queue that sent this frame to the box as a reply, or NULL. */
static __always_inline __u32 *replying_queue(const struct frame *frame)
{
	const struct weir_queue *queue;
	struct weir_queue_key key;
	__u32 *index;

	if (frame->back.local.port < WEIR_FIRST_TICKET_PORT)
		return NULL;
	key.peer = frame->back.peer;
	key.service = (frame->back.local.port - WEIR_FIRST_TICKET_PORT) / TICKET_PORTS;
	index = bpf_map_lookup_elem(&weir_queue_ids, &key);
	queue = index ? lookup(&weir_queues, *index) : NULL;
	return queue && same_addr(&queue->path.local.addr, &frame->back.local.addr) ? index : NULL;
}

__global int return_reply(struct xdp_md *ctx, struct frame *frame, __u32 queue)
{
	const struct weir_service *service;
	struct weir_request request = {};
	__u32 port, bits;
	__u64 id;

	if (!frame)
		return DROP(internal);
	port = frame->back.local.port - WEIR_FIRST_TICKET_PORT;
	service = lookup(&weir_services, port / TICKET_PORTS);
	if (!service)
		return DROP(internal);
	if (!read_field(ctx, frame, service->reply_id_at, &id))
		return DROP(short_reply);
	bits = id_bits(service);
	if (id >> bits || !recall_request(queue, port % TICKET_PORTS << bits | id, &request))
		return DROP(unknown_reply);

	find_payload_sum(ctx, frame);
	if (!replace_field(ctx, frame, service->reply_id_at, id, request.client_id))
		return DROP(internal);
	COUNT(replies);
	return forward(ctx, frame, &request.client);
}

#endif
