// SPDX-License-Identifier: MIT
#include "control/replicas/replica_socket.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "common/address.h"
#include "common/util.h"
#include "control/replicas/syntaxes.h"

/* The waits double, and add up to 1.3 s. Counting tries means that a stalled box blames nobody. */
#define TRIES	      10
#define FIRST_WAIT_NS (10 * NS_PER_MS)
#define LAST_WAIT_NS  (200 * NS_PER_MS)
#define ONLY_WAIT_NS  NS_PER_S

/* An id's top bit marks a store. The socket is replaced before the lower bits would wrap. */
#define STORE_ID 0x8000
/* A megabyte, memcached's largest item by default, comes in one burst. */
#define RECEIVE_BUFFER (4 << 20)
#define PARTS_PER_TURN 1024

static void stop(struct replica_socket *sock, enum replica_socket_state state, const char *reason)
{
	sock->state = state;
	sock->reason = reason;
}

static void forget_parts(struct replica_socket *sock)
{
	for (unsigned int i = 0; i < sock->part_count; i++)
		message_free(&sock->parts[i]);
	free(sock->parts);
	sock->parts = NULL;
	sock->part_count = 0;
}

void replica_socket_close(struct replica_socket *sock)
{
	if (sock->open)
		close(sock->fd);
	forget_parts(sock);
	message_free(&sock->request);
	message_free(&sock->reply);
	*sock = (struct replica_socket){ 0 };
}

/* It binds to the path's source address, which is never one that another box shares. */
static bool open_socket(struct replica_socket *sock, int epoll_fd, const struct weir_path *path)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = sock };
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
	if (sock->open)
		close(sock->fd);
	sock->fd = take_fd(&fd);
	sock->open = true;
	sock->path = *path;
	sock->next_id = sock->settled_id = 0;
	return true;
}

/* A closed port fails the replica. Any other error counts as a lost datagram. */
static void note_error(struct replica_socket *sock, int code)
{
	if (code == ECONNREFUSED && sock->state == SOCKET_WAITING)
		stop(sock, SOCKET_FAILED, "its port is closed");
}

static void transmit(struct replica_socket *sock, uint64_t now)
{
	const struct frame_header header = { .id = htons(sock->next_id |
							 (sock->sending.stores ? STORE_ID : 0)),
					     .parts = htons(1) };
	uint64_t wait = MIN(FIRST_WAIT_NS << (sock->next_id - sock->first_id), LAST_WAIT_NS);

	sock->deadline_ns = now + (sock->sending.once ? ONLY_WAIT_NS : wait);
	sock->next_id++;
	memcpy(sock->request.bytes, &header, sizeof(header));
	if (send(sock->fd, sock->request.bytes, sock->request.length, 0) < 0)
		note_error(sock, errno);
}

void replica_socket_send(struct replica_socket *sock, int epoll_fd, const struct weir_path *path,
			 struct slice request, struct sending sending)
{
	bool usable = sock->open && sock->next_id + TRIES < STORE_ID &&
		      endpoint_equal(&sock->path.peer, &path->peer) &&
		      addr_equal(&sock->path.local.addr, &path->local.addr);

	if (sock->state == SOCKET_UNSAFE)
		return;
	if ((!usable && !open_socket(sock, epoll_fd, path)) ||
	    !message_reset(&sock->request, MEMCACHED_FRAME_LEN + request.length)) {
		stop(sock, SOCKET_FAILED, strerror(errno));
		return;
	}
	memcpy(sock->request.bytes + MEMCACHED_FRAME_LEN, request.at, request.length);
	forget_parts(sock);
	sock->state = SOCKET_WAITING;
	sock->sending = sending;
	sock->heard = false;
	sock->first_id = sock->next_id;
	transmit(sock, now_ns());
}

uint64_t replica_socket_tick(struct replica_socket *sock, uint64_t now)
{
	/* The box itself may have stalled, with the reply already in the socket. */
	if (sock->state == SOCKET_WAITING && now >= sock->deadline_ns)
		replica_socket_receive(sock);
	if (sock->state == SOCKET_WAITING && now >= sock->deadline_ns) {
		if (!sock->sending.once && sock->next_id - sock->first_id < TRIES)
			transmit(sock, now);
		else if (sock->sending.once || sock->heard)
			stop(sock, SOCKET_UNANSWERED, NULL);
		else
			stop(sock, SOCKET_FAILED, "it does not answer");
	}
	return sock->state == SOCKET_WAITING ? sock->deadline_ns : UINT64_MAX;
}

void replica_socket_await_other(struct replica_socket *sock)
{
	sock->state = SOCKET_WAITING;
	sock->sending.once = true;
	sock->deadline_ns = now_ns() + LAST_WAIT_NS;
}

/* A server's tokens only rise, and each store takes a new one. So a lower one shows a restart. */
static void accept_reply(struct replica_socket *sock)
{
	uint64_t token = reply_token(message_slice(&sock->reply));

	sock->state = SOCKET_ANSWERED;
	sock->repeated = sock->reply_id != sock->first_id;
	if (sock->sending.stores && token && token <= sock->highest_token)
		stop(sock, SOCKET_UNSAFE, "it has restarted");
	sock->highest_token = MAX(sock->highest_token, token);
	/* A store may have been declined only because another copy of it had succeeded. */
	sock->settled_id = sock->sending.stores && !token ? sock->first_id : sock->next_id;
}

static void join_parts(struct replica_socket *sock)
{
	size_t length = 0;

	for (unsigned int i = 0; i < sock->part_count; i++)
		length += sock->parts[i].length;
	if (message_reset(&sock->reply, length)) {
		length = 0;
		for (unsigned int i = 0; i < sock->part_count; length += sock->parts[i++].length)
			memcpy(sock->reply.bytes + length, sock->parts[i].bytes,
			       sock->parts[i].length);
		accept_reply(sock);
	}
	forget_parts(sock);
}

static void take_part(struct replica_socket *sock, uint16_t id, uint16_t part, uint16_t parts,
		      struct slice bytes)
{
	sock->heard = true;
	if (sock->sending.small && (parts - 1) * REPLY_PART_LEN > MAX_DRAFT_LEN) {
		stop(sock, SOCKET_UNANSWERED, NULL);
		return;
	}
	if (id != sock->reply_id || parts != sock->part_count) {
		forget_parts(sock);
		sock->parts = calloc(parts, sizeof(*sock->parts));
		sock->missing = sock->part_count = sock->parts ? parts : 0;
		sock->reply_id = id;
	}
	if (!sock->parts || sock->parts[part].bytes ||
	    !message_reset(&sock->parts[part], bytes.length))
		return;
	memcpy(sock->parts[part].bytes, bytes.at, bytes.length);
	sock->deadline_ns = MAX(sock->deadline_ns, now_ns() + FIRST_WAIT_NS);
	if (!--sock->missing)
		join_parts(sock);
}

static void take_datagram(struct replica_socket *sock, struct slice datagram)
{
	struct frame_header header;
	uint16_t id;

	memcpy(&header, take_bytes(&datagram, sizeof(header)).at, sizeof(header));
	id = ntohs(header.id) & ~STORE_ID;
	/*
	 * A store to an absent key has no token to depend on. If the network kept a copy of one
	 * until the key was gone again, that has brought an old value back.
	 */
	if (id < sock->settled_id && ntohs(header.id) & STORE_ID &&
	    reply_token(datagram) > sock->highest_token)
		stop(sock, SOCKET_UNSAFE, "a late copy of an old write has reached it");
	else if (sock->state == SOCKET_WAITING && id >= sock->first_id && id < sock->next_id &&
		 ntohs(header.part) < ntohs(header.parts))
		take_part(sock, id, ntohs(header.part), ntohs(header.parts), datagram);
}

void replica_socket_receive(struct replica_socket *sock)
{
	char bytes[2 * REPLY_PART_LEN];

	for (int i = 0; i < PARTS_PER_TURN && sock->open; i++) {
		bool waiting = sock->state == SOCKET_WAITING;
		ssize_t length = recv(sock->fd, bytes, sizeof(bytes), 0);

		if (length < 0)
			note_error(sock, errno);
		if (length >= MEMCACHED_FRAME_LEN)
			take_datagram(sock, (struct slice){ bytes, length });
		/* The caller may want to wait for another reply, so that must stay unread. */
		if (length < 0 || (waiting && sock->state != SOCKET_WAITING))
			return;
	}
}
