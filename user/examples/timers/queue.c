// SPDX-License-Identifier: MIT
/*
 * A job starts when it arrived or when the one before it ended, not when this thread noticed. So a
 * late timer delays a reply, but takes nothing from the core's capacity.
 */
#include "queue.h"

#include <endian.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#define LONGEST_JOB_NS (5 * NS_PER_S)

static struct job *job_at(const struct queue *queue, unsigned int place)
{
	return &queue->ring[(queue->first + place) % QUEUE_DEPTH];
}

static uint64_t duration_ns(const struct queue *queue, const struct job *job)
{
	return MIN(be64toh(job->request.service_ns), LONGEST_JOB_NS) * queue->behaviour.slowdown;
}

static void start_first(struct queue *queue)
{
	const struct job *job = job_at(queue, 0);

	queue->free_ns = MAX(queue->free_ns, job->arrived_ns) + duration_ns(queue, job);
}

/* A failure is a lost datagram, which the client counts. */
static void send_back(const struct queue *queue, struct job *job, uint8_t flags, size_t length)
{
	job->request.header.flags |= flags;
	sendto(queue->socket, &job->request, length, 0, &job->sender.any, sizeof(job->sender));
}

static bool belongs_elsewhere(const struct queue *queue, const struct job *job)
{
	const struct weir_rpc_hdr *header = &job->request.header;

	return header->tier > queue->tier && !(header->flags & (WEIR_RPC_BOUNCED | WEIR_RPC_CLONE));
}

static void bounce_waiting(struct queue *queue)
{
	unsigned int kept = MIN(queue->count, 1);

	for (unsigned int place = kept; place < queue->count; place++) {
		struct job *job = job_at(queue, place);

		if (belongs_elsewhere(queue, job)) {
			send_back(queue, job, WEIR_RPC_BOUNCE, job->length);
			queue->counts->bounced++;
		} else {
			*job_at(queue, kept++) = *job;
		}
	}
	queue->count = kept;
}

static void follow_tier(struct queue *queue, uint8_t tier)
{
	bool cheaper = tier < queue->tier;

	if (!tier)
		return;
	queue->tier = tier;
	if (cheaper && queue->behaviour.bounces)
		bounce_waiting(queue);
}

static void admit(struct queue *queue, struct job *job)
{
	queue_advance(queue, job->arrived_ns);
	follow_tier(queue, job->request.header.queue_tier);
	if (job->request.header.flags & WEIR_RPC_CLONE &&
	    (queue->count || queue->free_ns > job->arrived_ns)) {
		send_back(queue, job, WEIR_RPC_REPLY | WEIR_RPC_DECLINED,
			  sizeof(job->request.header));
		queue->counts->declined++;
	} else if (queue->count == QUEUE_DEPTH) {
		queue->counts->dropped++;
	} else {
		*job_at(queue, queue->count++) = *job;
		if (queue->count == 1)
			start_first(queue);
	}
}

/* The kernel's stamp is by the wall clock, which may be set, so only a plausible age is used. */
static uint64_t arrival_ns(struct msghdr *message)
{
	const struct cmsghdr *control = CMSG_FIRSTHDR(message);
	struct timespec stamp;
	uint64_t age_ns = 0;

	if (control && control->cmsg_type == SCM_TIMESTAMPNS) {
		memcpy(&stamp, CMSG_DATA(control), sizeof(stamp));
		age_ns = wall_clock_ns() - (stamp.tv_sec * NS_PER_S + stamp.tv_nsec);
	}
	return now_ns() - (age_ns < NS_PER_S ? age_ns : 0);
}

static bool is_request(const struct job *job, size_t length)
{
	const struct weir_rpc_hdr *header = &job->request.header;

	return (length == sizeof(*header) || length == sizeof(job->request)) &&
	       header->magic == WEIR_RPC_MAGIC && header->parts <= 1 &&
	       !(header->flags & (WEIR_RPC_REPLY | WEIR_RPC_BOUNCE));
}

void queue_receive(struct queue *queue)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct timespec))];
	struct job job = { 0 };
	struct iovec vector = { &job.request, sizeof(job.request) };
	struct msghdr message = {
		.msg_name = &job.sender,
		.msg_namelen = sizeof(job.sender),
		.msg_iov = &vector,
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};
	ssize_t length = recvmsg(queue->socket, &message, MSG_TRUNC);

	if (length < 0)
		return;
	if (!is_request(&job, length)) {
		queue->counts->dropped++;
		return;
	}
	if (job.request.header.flags == WEIR_RPC_PROBE_FLAGS) {
		job.request.header.flags = WEIR_RPC_PROBE;
		send_back(queue, &job, WEIR_RPC_REPLY, sizeof(job.request.header));
		return;
	}
	job.length = length;
	job.arrived_ns = arrival_ns(&message);
	admit(queue, &job);
}

static void answer(struct queue *queue, struct job *job)
{
	uint64_t took_ns = MIN(duration_ns(queue, job), UINT32_MAX);

	job->request.header.took_ns = queue->behaviour.tells_time ? htobe32(took_ns ?: 1) : 0;
	send_back(queue, job, WEIR_RPC_REPLY, sizeof(job->request.header));
	queue->counts->served++;
}

uint64_t queue_advance(struct queue *queue, uint64_t now)
{
	while (queue->count && queue->free_ns <= now) {
		answer(queue, job_at(queue, 0));
		/* Going back to the start keeps a short queue in a few cache lines. */
		queue->first = --queue->count ? (queue->first + 1) % QUEUE_DEPTH : 0;
		if (queue->count)
			start_first(queue);
	}
	return queue->count ? queue->free_ns : NEVER;
}
