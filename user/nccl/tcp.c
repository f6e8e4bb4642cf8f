// SPDX-License-Identifier: MIT
#include "nccl/tcp.h"

#include <limits.h>
#include <netinet/tcp.h>
#include <sodium.h>

#include "common/auth.h"
#include "common/util.h"
#include "nccl/host.h"

/* How many silent strangers a listener keeps, beside the streams that it expects. */
#define MOST_STRANGERS 64
/* NCCL's defaults. The nth retry waits n times as long, which makes a minute in all. */
#define USUAL_RETRIES  34
#define USUAL_RETRY_MS 100

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

struct greeting {
	uint8_t secret[sizeof(((struct invitation *)0)->secret)];
	uint32_t number;
};

struct address_text socket_address_text(const union socket_address *address)
{
	const struct weir_endpoint endpoint = endpoint_from_socket(&address->any);

	return endpoint_text(&endpoint);
}

static void set_buffer(int fd, int option, const char *variable)
{
	const int bytes = (int)host_number(variable, 0, INT_MAX);

	if (bytes)
		setsockopt(fd, SOL_SOCKET, option, &bytes, sizeof(bytes));
}

/* The streams that a listener accepts inherit its options. */
static int open_socket(const union socket_address *address)
{
	const int fd = socket(address->any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0), on = 1;

	if (fd < 0)
		return fail_errno("cannot open a TCP socket");
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	set_buffer(fd, SO_SNDBUF, "NCCL_SOCKET_SNDBUF");
	set_buffer(fd, SO_RCVBUF, "NCCL_SOCKET_RCVBUF");
	return fd;
}

int listener_open(struct listener *listener, const struct device *device)
{
	union socket_address address = device->address;
	socklen_t length = sizeof(address);
	int err;

	*listener = (struct listener){ .fd = open_socket(&address) };
	err = MIN(listener->fd, 0) ?: auth_init();
	if (err)
		return err;
	if (bind(listener->fd, &address.any, length) || listen(listener->fd, SOMAXCONN) ||
	    getsockname(listener->fd, &address.any, &length))
		return fail_errno("cannot listen on %s", device->name);
	listener->invitation.address = address;
	randombytes_buf(listener->invitation.secret, sizeof(listener->invitation.secret));
	return 0;
}

int listener_expect(struct listener *listener, unsigned int count)
{
	listener->streams = calloc(2 * count + MOST_STRANGERS, sizeof(int));
	if (!listener->streams)
		return fail(ENOMEM, "out of memory");
	listener->unknown = listener->streams + count;
	listener->count = listener->missing = count;
	for (unsigned int i = 0; i < count; i++)
		listener->streams[i] = -1;
	return 0;
}

/* Takes or closes a stream, or else says that its greeting has yet to come. */
static bool is_still_unknown(struct listener *listener, int fd)
{
	struct greeting greeting;
	const ssize_t length = recv(fd, &greeting, sizeof(greeting), MSG_PEEK);

	if (length < 0 ? errno == EAGAIN : length && length < (ssize_t)sizeof(greeting))
		return true;
	if (length <= 0 ||
	    sodium_memcmp(greeting.secret, listener->invitation.secret, sizeof(greeting.secret)) ||
	    greeting.number >= listener->count || listener->streams[greeting.number] >= 0) {
		host_log(NCCL_INFORMATION, "Closing a stranger's connection to %s",
			 socket_address_text(&listener->invitation.address).text);
		close(fd);
		return false;
	}
	listener->streams[greeting.number] = fd;
	listener->missing--;
	recv(fd, &greeting, sizeof(greeting), 0);
	return false;
}

static void keep_unknown(struct listener *listener, int fd)
{
	if (listener->unknown_count == listener->count + MOST_STRANGERS) {
		close(listener->unknown[0]);
		memmove(listener->unknown, listener->unknown + 1,
			--listener->unknown_count * sizeof(int));
	}
	listener->unknown[listener->unknown_count++] = fd;
}

int listener_gather(struct listener *listener)
{
	const unsigned int waiting = listener->unknown_count;

	listener->unknown_count = 0;
	for (unsigned int i = 0; i < waiting; i++)
		if (is_still_unknown(listener, listener->unknown[i]))
			keep_unknown(listener, listener->unknown[i]);
	/* The bound keeps a flood of strangers from holding the caller. */
	for (unsigned int i = 0; i < MOST_STRANGERS && listener->missing; i++) {
		const int fd = accept4(listener->fd, NULL, NULL, SOCKET_FLAGS);

		if (fd < 0 && (errno == EMFILE || errno == ENFILE))
			return fail_errno("cannot accept a connection; 'ulimit -n' may be too low");
		/* Any other error is that of one connection, which is gone. */
		if (fd < 0)
			break;
		if (is_still_unknown(listener, fd))
			keep_unknown(listener, fd);
	}
	return listener->missing ? -EINPROGRESS : 0;
}

void listener_close(struct listener *listener)
{
	close_fd(&listener->fd);
	for (unsigned int i = 0; i < listener->count; i++)
		close_fd(&listener->streams[i]);
	for (unsigned int i = 0; i < listener->unknown_count; i++)
		close(listener->unknown[i]);
	free(listener->streams);
}

void dialer_close(struct dialer *dialer)
{
	if (dialer->is_connecting)
		close(dialer->fd);
	dialer->is_connecting = false;
}

static int retry_or_fail(struct dialer *dialer, const union socket_address *peer, int cause)
{
	const uint64_t step_ms =
		host_number("NCCL_SOCKET_RETRY_SLEEP_MSEC", USUAL_RETRY_MS, INT_MAX);

	dialer_close(dialer);
	if ((cause != ECONNREFUSED && cause != ETIMEDOUT && cause != EHOSTUNREACH) ||
	    dialer->failures++ >= host_number("NCCL_SOCKET_RETRY_CNT", USUAL_RETRIES, INT_MAX))
		return fail(
			cause,
			"cannot connect to %s: %s; NCCL_SOCKET_IFNAME must name an interface on which the hosts reach each other",
			socket_address_text(peer).text, strerror(cause));
	dialer->retry_ns = now_ns() + dialer->failures * step_ms * NS_PER_MS;
	return -EINPROGRESS;
}

static int start_connecting(struct dialer *dialer, const struct device *device,
			    union socket_address peer)
{
	/* A link-local address comes with the number that the interface has on the peer's host. */
	if (peer.any.sa_family == AF_INET6 && peer.v6.sin6_scope_id)
		peer.v6.sin6_scope_id = if_nametoindex(device->name);
	dialer->fd = open_socket(&peer);
	if (dialer->fd < 0)
		return dialer->fd;
	dialer->is_connecting = true;
	if (connect(dialer->fd, &peer.any, sizeof(peer)) && errno != EINPROGRESS)
		return retry_or_fail(dialer, &peer, errno);
	return 0;
}

int dialer_dial(struct dialer *dialer, const struct device *device,
		const struct invitation *invitation, uint32_t number)
{
	struct greeting greeting = { .number = number };
	int err;

	if (now_ns() < dialer->retry_ns)
		return -EINPROGRESS;
	err = dialer->is_connecting ? 0 : start_connecting(dialer, device, invitation->address);
	if (err)
		return err;
	/* A send tells how the connecting stands, and a new stream takes so few bytes whole. */
	memcpy(greeting.secret, invitation->secret, sizeof(greeting.secret));
	if (send(dialer->fd, &greeting, sizeof(greeting), MSG_NOSIGNAL) < 0)
		return errno == EAGAIN ? -EINPROGRESS :
					 retry_or_fail(dialer, &invitation->address, errno);
	dialer->is_connecting = false;
	return dialer->fd;
}
