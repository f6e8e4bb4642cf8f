// SPDX-License-Identifier: MIT
#include "control/slow_path/receiver.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <linux/sock_diag.h>

#include "common/address.h"
#include "control/state/map.h"

/* The kernel doubles this, and charges up to a page for each request. */
#define BUFFER_BYTES (32 << 20)

static int set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value));
}

/* One socket serves both IP versions. It needs some port, so it binds one that is on loopback. */
static int open_socket(void)
{
	const struct in_addr loopback = { htonl(INADDR_LOOPBACK) };
	const struct weir_addr mapped = addr_from_bytes(AF_INET, &loopback);
	const int type = SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
	union socket_address address = { .v6.sin6_family = AF_INET6 };
	scoped_fd fd = socket(AF_INET6, type, 0);
	const bool ipv6 = fd >= 0;

	if (ipv6) {
		memcpy(&address.v6.sin6_addr, &mapped, sizeof(mapped));
	} else {
		address.v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_addr = loopback };
		fd = socket(AF_INET, type, 0);
	}
	if (fd < 0 ||
	    (ipv6 && (set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0) ||
		      set_option(fd, IPPROTO_IPV6, IPV6_RECVORIGDSTADDR, 1))) ||
	    set_option(fd, IPPROTO_IP, IP_RECVORIGDSTADDR, 1) ||
	    set_option(fd, IPPROTO_IP, IP_FREEBIND, 1) ||
	    set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES) ||
	    bind(fd, &address.any, sizeof(address)))
		return fail_errno("cannot open a UDP socket for the services' slow path");
	return take_fd(&fd);
}

int receiver_open(struct receiver *receiver, const struct state *state)
{
	scoped_fd netns = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);

	*receiver = (struct receiver){ .socket = -1, .link = -1 };
	if (netns < 0)
		return fail_errno("cannot open this network namespace in /proc");
	receiver->link = bpf_link_create(state->receive_prog, netns, BPF_SK_LOOKUP, NULL);
	if (receiver->link < 0)
		return fail_errno("cannot attach the program that receives diverted requests");
	receiver->socket = open_socket();
	if (receiver->socket < 0)
		return receiver->socket;
	return map_set(state->receiver, 0, &(__u64){ receiver->socket });
}

void receiver_close(struct receiver *receiver)
{
	close_fd(&receiver->socket);
	close_fd(&receiver->link);
	receiver->socket = receiver->link = -1;
}

ssize_t receiver_take(const struct receiver *receiver, void *buffer, size_t size,
		      struct weir_path *back)
{
	struct iovec data = { buffer, size };
	union socket_address peer, local = { 0 };
	union {
		char bytes[CMSG_SPACE(sizeof(local))];
		struct cmsghdr alignment;
	} control;
	struct msghdr message = { &peer, sizeof(peer), &data, 1, &control, sizeof(control), 0 };
	ssize_t length = recvmsg(receiver->socket, &message, 0);
	/* The destination is all that the socket was asked to tell. */
	const struct cmsghdr *destination = length < 0 ? NULL : CMSG_FIRSTHDR(&message);

	if (!destination)
		return -1;
	memcpy(&local, CMSG_DATA(destination),
	       MIN(sizeof(local), destination->cmsg_len - CMSG_LEN(0)));
	*back = (struct weir_path){ .local = endpoint_from_socket(&local.any),
				    .peer = endpoint_from_socket(&peer.any) };
	return length;
}

__u32 receiver_overflows(struct receiver *receiver)
{
	const __u32 before = receiver->overflows;
	__u32 memory[SK_MEMINFO_VARS];
	socklen_t size = sizeof(memory);

	if (!getsockopt(receiver->socket, SOL_SOCKET, SO_MEMINFO, memory, &size))
		receiver->overflows = memory[SK_MEMINFO_DROPS];
	return receiver->overflows - before;
}
