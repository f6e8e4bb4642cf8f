// SPDX-License-Identifier: MIT
/*
 * Sends an RPC benchmark's requests when they are due, whatever has become of the earlier ones. The
 * kernel stamps each reply as it arrives, so replies need not wake this thread. That halves its use
 * of a CPU, which it may share with the server.
 */
#include <endian.h>
#include <sys/epoll.h>
#include <sys/prctl.h>

#include "bench/rpc.h"
#include "common/address.h"
#include "common/error.h"
#include "common/util.h"
#include "rpc_wire.h"

/* How long replies may take after the end, and how long duplicates may after the last reply. */
#define LINGER_NS	    (2 * NS_PER_S)
#define DUPLICATE_LINGER_NS (50 * NS_PER_MS)
#define LONGEST_SLEEP_NS    NS_PER_MS
#define BATCH		    16
#define CLOCK_TRIES	    8
/* A longer reply counts as whole once its first so many parts have come. */
#define TRACKED_PARTS 64

struct sender {
	const struct weir_endpoint *target;
	const struct rpc_trial *trial;
	struct rpc_schedule *schedule;
	int epoll, *sockets;
	unsigned int opened;
	size_t sent, answered;
	uint64_t strays;
	uint64_t start_ns, start_wall_ns;
};

static uint64_t elapsed_ns(const struct sender *sender)
{
	return now_ns() - sender->start_ns;
}

/*
 * The kernel's stamps are by the wall clock, so both clocks are read together. Of a few tries the
 * quickest is kept, as the least likely to have been interrupted.
 */
static void start_clocks(struct sender *sender)
{
	uint64_t best_ns = UINT64_MAX;

	for (int i = 0; i < CLOCK_TRIES; i++) {
		uint64_t before_ns = now_ns(), wall_ns, took_ns;

		wall_ns = wall_clock_ns();
		took_ns = now_ns() - before_ns;
		if (took_ns < best_ns) {
			best_ns = took_ns;
			sender->start_ns = before_ns + took_ns / 2;
			sender->start_wall_ns = wall_ns;
		}
	}
}

static int open_flow(struct sender *sender)
{
	struct epoll_event event = { .events = EPOLLIN, .data.u32 = sender->opened };
	union socket_address address;
	socklen_t length = endpoint_to_socket(sender->target, &address);
	scoped_fd fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	const int on = 1;

	if (fd < 0 && errno == EMFILE)
		return fail(EMFILE,
			    "cannot open more than %u sockets; lower --flows or raise ulimit -n",
			    sender->opened);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof(on)) ||
	    connect(fd, &address.any, length) ||
	    epoll_ctl(sender->epoll, EPOLL_CTL_ADD, fd, &event))
		return fail_errno("cannot open a flow to %s", endpoint_text(sender->target).text);
	sender->sockets[sender->opened++] = take_fd(&fd);
	return 0;
}

/* Turns errno into a failure. A full queue is none: it is a loss like any other. */
static int socket_failure(const struct sender *sender)
{
	if (errno == EAGAIN || errno == ENOBUFS || errno == EINTR)
		return 0;
	if (errno == ECONNREFUSED)
		return fail(ECONNREFUSED, "nothing listens on UDP %s; check the address",
			    endpoint_text(sender->target).text);
	return fail_errno("cannot reach %s", endpoint_text(sender->target).text);
}

static int send_next(struct sender *sender)
{
	struct rpc_request *request = &sender->schedule->requests[sender->sent];
	const struct {
		struct weir_rpc_hdr header;
		__be64 service_ns;
	} datagram = {
		{ WEIR_RPC_MAGIC, request->type + 1, .id = htobe32(sender->sent), .parts = 1 },
		htobe64(request->service_ns),
	};
	size_t length = sender->trial->payload ? sizeof(datagram) : sizeof(datagram.header);

	sender->sent++;
	request->sent_ns = elapsed_ns(sender);
	return send(sender->sockets[request->flow], &datagram, length, 0) < 0 ?
		       socket_failure(sender) :
		       0;
}

static uint64_t next_due_ns(const struct sender *sender)
{
	return sender->sent < sender->schedule->count ?
		       sender->schedule->requests[sender->sent].due_ns :
		       RPC_NEVER;
}

static int send_due(struct sender *sender)
{
	int err = 0;

	for (int i = 0; !err && i < BATCH && next_due_ns(sender) <= elapsed_ns(sender); i++)
		err = send_next(sender);
	return err;
}

/* The request that a datagram answers, or NULL if it is a stray. */
static struct rpc_request *request_of(const struct sender *sender, unsigned int flow,
				      const struct weir_rpc_hdr *reply)
{
	size_t id = be32toh(reply->id);

	if (reply->magic != WEIR_RPC_MAGIC || !(reply->flags & WEIR_RPC_REPLY) ||
	    reply->flags & (WEIR_RPC_BOUNCE | WEIR_RPC_DECLINED) || id >= sender->sent ||
	    sender->schedule->requests[id].flow != flow)
		return NULL;
	return &sender->schedule->requests[id];
}

static uint64_t arrival_ns(const struct sender *sender, const struct rpc_request *request,
			   struct msghdr *message)
{
	const struct cmsghdr *control = CMSG_FIRSTHDR(message);
	uint64_t read_ns = elapsed_ns(sender), stamp_ns;
	struct timespec stamp;

	if (!control || control->cmsg_type != SCM_TIMESTAMPNS)
		return read_ns;
	memcpy(&stamp, CMSG_DATA(control), sizeof(stamp));
	stamp_ns = stamp.tv_sec * NS_PER_S + stamp.tv_nsec - sender->start_wall_ns;
	/* A stamp that cannot be right means that someone has set the wall clock. */
	return stamp_ns < request->sent_ns || stamp_ns > read_ns ? read_ns : stamp_ns;
}

static void take_part(struct sender *sender, struct rpc_request *request,
		      const struct weir_rpc_hdr *reply, uint64_t at_ns)
{
	if (reply->part >= TRACKED_PARTS)
		return;
	if (request->parts_seen >> reply->part & 1) {
		request->duplicates += request->duplicates < UINT8_MAX;
		return;
	}
	request->parts_seen |= 1ULL << reply->part;
	if (request->answered_ns == RPC_NEVER &&
	    __builtin_popcountll(request->parts_seen) >= MIN(reply->parts, TRACKED_PARTS)) {
		request->answered_ns = at_ns;
		sender->answered++;
	}
}

static int receive(struct sender *sender, unsigned int flow)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct timespec))];
	struct weir_rpc_hdr reply;
	struct iovec vector = { &reply, sizeof(reply) };
	struct msghdr message = {
		.msg_iov = &vector,
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};
	ssize_t length = recvmsg(sender->sockets[flow], &message, 0);
	struct rpc_request *request;

	if (length < 0)
		return socket_failure(sender);
	request = length == sizeof(reply) ? request_of(sender, flow, &reply) : NULL;
	if (request)
		take_part(sender, request, &reply, arrival_ns(sender, request, &message));
	else
		sender->strays++;
	return 0;
}

/* Sends what is due, and then reads some replies, or sleeps if there are none. */
static int step(struct sender *sender)
{
	struct epoll_event events[BATCH];
	int err = send_due(sender), ready = epoll_wait(sender->epoll, events, BATCH, 0);
	struct timespec until;

	for (int i = 0; !err && i < ready; i++)
		err = receive(sender, events[i].data.u32);
	if (err || ready > 0)
		return err;
	until = to_timespec(sender->start_ns +
			    MIN(next_due_ns(sender), elapsed_ns(sender) + LONGEST_SLEEP_NS));
	clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
	return 0;
}

static int exchange(struct sender *sender)
{
	uint64_t end_ns = rpc_end_ns(sender->trial) + LINGER_NS;
	int err = 0;

	/* By default a timer may be 50 us late, which is longer than a cheap request takes. */
	prctl(PR_SET_TIMERSLACK, 1UL);
	start_clocks(sender);
	while (!err && elapsed_ns(sender) < end_ns) {
		err = step(sender);
		if (sender->answered == sender->schedule->count)
			end_ns = MIN(end_ns, elapsed_ns(sender) + DUPLICATE_LINGER_NS);
	}
	if (!err && !sender->answered)
		return fail(
			ETIMEDOUT,
			"%s answered no request; check the address, and the drops in 'weir status'",
			endpoint_text(sender->target).text);
	return err;
}

int rpc_send_all(const struct weir_endpoint *target, const struct rpc_trial *trial,
		 struct rpc_schedule *schedule, uint64_t *strays)
{
	scoped_fd epoll = epoll_create1(EPOLL_CLOEXEC);
	struct sender sender = { target, trial, schedule, .epoll = epoll };
	int err = 0;

	if (epoll < 0)
		return fail_errno("cannot wait for replies");
	sender.sockets = calloc(trial->flows, sizeof(*sender.sockets));
	if (!sender.sockets)
		return fail(ENOMEM, "no memory for %u flows; lower --flows", trial->flows);
	while (!err && sender.opened < trial->flows)
		err = open_flow(&sender);
	err = err ?: exchange(&sender);
	while (sender.opened)
		close(sender.sockets[--sender.opened]);
	free(sender.sockets);
	*strays = sender.strays;
	return err;
}
