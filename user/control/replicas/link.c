// SPDX-License-Identifier: MIT
#include "control/replicas/link.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "common/address.h"
#include "common/util.h"
#include "control/replicas/command.h"

/* The waits double, and add up to 1.3 s. They are counted, so that a stalled box blames nobody. */
#define TRIES	      10
#define FIRST_WAIT_NS (10 * NS_PER_MS)
#define LAST_WAIT_NS  (200 * NS_PER_MS)
#define ONLY_WAIT_NS  NS_PER_S

/* An id's top bit marks a store. The socket is replaced before the others would wrap. */
#define STORE_ID 0x8000
/* A megabyte, memcached's largest item by default, comes in one burst. */
#define RECEIVE_BUFFER (4 << 20)
#define PARTS_PER_TURN 1024

static void stop(struct replica_link *link, enum replica_link_state state, const char *trouble)
{
	link->state = state;
	link->trouble = trouble;
}

static void forget_parts(struct replica_link *link)
{
	for (unsigned int i = 0; i < link->part_count; i++)
		message_free(&link->parts[i]);
	free(link->parts);
	link->parts = NULL;
	link->part_count = 0;
}

void replica_link_close(struct replica_link *link)
{
	if (link->open)
		close(link->fd);
	forget_parts(link);
	message_free(&link->request);
	message_free(&link->reply);
	*link = (struct replica_link){ 0 };
}

/* The path's own source address is never one that another box shares. */
static bool open_socket(struct replica_link *link, int epoll_fd, const struct weir_path *path)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = link };
	const struct weir_endpoint source = { .addr = path->local.addr };
	scoped_fd fd =
		socket(addr_family(&path->peer.addr), SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	const int size = RECEIVE_BUFFER;
	union socket_address address;

	if (fd < 0 ||
	    (path->ifindex && bind(fd, &address.any, endpoint_to_socket(&source, &address))) ||
	    connect(fd, &address.any, endpoint_to_socket(&path->peer, &address)) ||
	    epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event))
		return false;
	if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)))
		setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof(size));
	if (link->open)
		close(link->fd);
	link->fd = take_fd(&fd);
	link->open = true;
	link->path = *path;
	link->next_id = link->settled_id = 0;
	return true;
}

/* Any other error counts as a loss. */
static void note_error(struct replica_link *link, int code)
{
	if (code == ECONNREFUSED && link->state == LINK_WAITING)
		stop(link, LINK_FAILED, "its port is closed");
}

static void transmit(struct replica_link *link, uint64_t now)
{
	const struct frame_header header = { .id = htons(link->next_id |
							 (link->sending.stores ? STORE_ID : 0)),
					     .parts = htons(1) };
	uint64_t wait = MIN(FIRST_WAIT_NS << (link->next_id - link->first_id), LAST_WAIT_NS);

	link->deadline_ns = now + (link->sending.once ? ONLY_WAIT_NS : wait);
	link->next_id++;
	memcpy(link->request.bytes, &header, sizeof(header));
	if (send(link->fd, link->request.bytes, link->request.length, 0) < 0)
		note_error(link, errno);
}

void replica_link_send(struct replica_link *link, int epoll_fd, const struct weir_path *path,
		       struct slice request, struct sending sending)
{
	bool usable = link->open && link->next_id + TRIES < STORE_ID &&
		      endpoint_equal(&link->path.peer, &path->peer) &&
		      addr_equal(&link->path.local.addr, &path->local.addr);

	if (link->state == LINK_UNSAFE)
		return;
	if ((!usable && !open_socket(link, epoll_fd, path)) ||
	    !message_reset(&link->request, MEMCACHED_FRAME_LEN + request.length)) {
		stop(link, LINK_FAILED, strerror(errno));
		return;
	}
	memcpy(link->request.bytes + MEMCACHED_FRAME_LEN, request.at, request.length);
	forget_parts(link);
	link->state = LINK_WAITING;
	link->sending = sending;
	link->heard = false;
	link->first_id = link->next_id;
	transmit(link, now_ns());
}

uint64_t replica_link_tick(struct replica_link *link, uint64_t now)
{
	/* The box may have stalled, with the reply at its door. */
	if (link->state == LINK_WAITING && now >= link->deadline_ns)
		replica_link_receive(link);
	if (link->state == LINK_WAITING && now >= link->deadline_ns) {
		if (!link->sending.once && link->next_id - link->first_id < TRIES)
			transmit(link, now);
		else if (link->sending.once || link->heard)
			stop(link, LINK_UNANSWERED, NULL);
		else
			stop(link, LINK_FAILED, "it does not answer");
	}
	return link->state == LINK_WAITING ? link->deadline_ns : UINT64_MAX;
}

void replica_link_await_other(struct replica_link *link)
{
	link->state = LINK_WAITING;
	link->sending.once = true;
	link->deadline_ns = now_ns() + LAST_WAIT_NS;
}

/* A server's tokens only rise, and each store takes a new one. */
static void accept_reply(struct replica_link *link)
{
	uint64_t token = reply_token(message_slice(&link->reply));

	link->state = LINK_ANSWERED;
	link->repeated = link->reply_id != link->first_id;
	if (link->sending.stores && token && token <= link->highest_token)
		stop(link, LINK_UNSAFE, "it has restarted");
	link->highest_token = MAX(link->highest_token, token);
	/* A store that was declined may have been so because another copy of it had succeeded. */
	link->settled_id = link->sending.stores && !token ? link->first_id : link->next_id;
}

static void join_parts(struct replica_link *link)
{
	size_t length = 0;

	for (unsigned int i = 0; i < link->part_count; i++)
		length += link->parts[i].length;
	if (message_reset(&link->reply, length)) {
		length = 0;
		for (unsigned int i = 0; i < link->part_count; length += link->parts[i++].length)
			memcpy(link->reply.bytes + length, link->parts[i].bytes,
			       link->parts[i].length);
		accept_reply(link);
	}
	forget_parts(link);
}

static void take_part(struct replica_link *link, uint16_t id, uint16_t part, uint16_t parts,
		      struct slice bytes)
{
	link->heard = true;
	if (link->sending.small && (parts - 1) * REPLY_PART_LEN > MAX_DRAFT_LEN) {
		stop(link, LINK_UNANSWERED, NULL);
		return;
	}
	if (id != link->reply_id || parts != link->part_count) {
		forget_parts(link);
		link->parts = calloc(parts, sizeof(*link->parts));
		link->missing = link->part_count = link->parts ? parts : 0;
		link->reply_id = id;
	}
	if (!link->parts || link->parts[part].bytes ||
	    !message_reset(&link->parts[part], bytes.length))
		return;
	memcpy(link->parts[part].bytes, bytes.at, bytes.length);
	link->deadline_ns = MAX(link->deadline_ns, now_ns() + FIRST_WAIT_NS);
	if (!--link->missing)
		join_parts(link);
}

static void take_datagram(struct replica_link *link, struct slice datagram)
{
	struct frame_header header;
	uint16_t id;

	memcpy(&header, take_bytes(&datagram, sizeof(header)).at, sizeof(header));
	id = ntohs(header.id) & ~STORE_ID;
	/*
	 * A store to an absent key has no token to depend on. If the network kept a copy of one
	 * until the key was gone again, that has brought an old value back.
	 */
	if (id < link->settled_id && ntohs(header.id) & STORE_ID &&
	    reply_token(datagram) > link->highest_token)
		stop(link, LINK_UNSAFE, "a late copy of an old write has reached it");
	else if (link->state == LINK_WAITING && id >= link->first_id && id < link->next_id &&
		 ntohs(header.part) < ntohs(header.parts))
		take_part(link, id, ntohs(header.part), ntohs(header.parts), datagram);
}

void replica_link_receive(struct replica_link *link)
{
	char bytes[2 * REPLY_PART_LEN];

	for (int i = 0; i < PARTS_PER_TURN && link->open; i++) {
		bool waiting = link->state == LINK_WAITING;
		ssize_t length = recv(link->fd, bytes, sizeof(bytes), 0);

		if (length < 0)
			note_error(link, errno);
		if (length >= MEMCACHED_FRAME_LEN)
			take_datagram(link, (struct slice){ bytes, length });
		/* The caller may want to wait for another reply, so that must stay unread. */
		if (length < 0 || (waiting && link->state != LINK_WAITING))
			return;
	}
}
