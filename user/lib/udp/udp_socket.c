// SPDX-License-Identifier: MIT
#include "lib/udp/udp_socket.h"

#include <netinet/ip.h>
#include <netinet/udp.h>
#include <poll.h>

#include "common/error.h"
#include "common/packet.h"
#include "common/util.h"
#include "lib/base/sockets.h"
#include "lib/udp/batches.h"

#define RECEIVE_BUFFERS 32
#define RECEIVE_BYTES	65536
/* The kernel's limit on one segmented send. */
#define MAX_SEGMENT_BYTES 65000
/* If the send buffer stays full for this long, the rest of the batch counts as lost. */
#define SEND_WAIT_MS 20

union control {
	char bytes[2 * CMSG_SPACE(sizeof(int))];
	size_t alignment;
};

int udp_socket_open_beside(struct udp_socket *udp, const struct weir_endpoint *box,
			   const struct udp_socket *other)
{
	int family = addr_family(&box->addr);
	union socket_address address;
	socklen_t length = endpoint_to_socket(box, &address);
	scoped_fork_safe_fd opened = { 0 };
	int fd;

	if (fork_safe_open(&opened, socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)))
		return fail_errno("cannot open a UDP socket");
	fd = opened.fd;
	/* These options only make it faster, so a kernel that refuses one is no failure. */
	set_option(fd, SOL_SOCKET, SO_RCVBUF, UDP_SOCKET_BUFFER_BYTES);
	set_option(fd, SOL_SOCKET, SO_SNDBUF, UDP_SOCKET_BUFFER_BYTES);
	set_option(fd, SOL_UDP, UDP_GRO, 1);
	/* XDP cannot reassemble, so never fragment. Probes find the size that passes. */
	if (family == AF_INET) {
		set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
		set_option(fd, IPPROTO_IP, IP_TOS, IPTOS_ECN_ECT0);
		set_option(fd, IPPROTO_IP, IP_RECVTOS, 1);
	} else {
		set_option(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE);
		set_option(fd, IPPROTO_IPV6, IPV6_DONTFRAG, 1);
		set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, IPTOS_ECN_ECT0);
		set_option(fd, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
	}
	/* This comes last, since setting the traffic class forgets the route and its MTU. */
	if (connect(fd, &address.any, length))
		return fail_errno("cannot reach the middlebox at %s", endpoint_text(box).text);

	*udp = (struct udp_socket){
		.box = *box, .segments = 1, .most_messages = RECEIVE_BUFFERS, .owns_buffers = !other
	};
	udp->buffers = other ? other->buffers :
			       aligned_alloc(WEIR_LINE, (size_t)RECEIVE_BUFFERS * RECEIVE_BYTES);
	if (!udp->buffers)
		return fail(ENOMEM, "out of memory");
	fork_safe_move(&udp->socket, &opened);
	return 0;
}

int udp_socket_open(struct udp_socket *udp, const struct weir_endpoint *box)
{
	return udp_socket_open_beside(udp, box, NULL);
}

void udp_socket_close(struct udp_socket *udp)
{
	fork_safe_close(&udp->socket);
	if (udp->owns_buffers)
		free(udp->buffers);
}

static int get_option(int fd, int level, int name)
{
	socklen_t length = sizeof(int);
	int value = 0;

	getsockopt(fd, level, name, &value, &length);
	return value;
}

unsigned int udp_socket_max_payload(const struct udp_socket *udp)
{
	int family = addr_family(&udp->box.addr);

	return packet_payload_for(
		family, family == AF_INET ? get_option(udp->socket.fd, IPPROTO_IP, IP_MTU) :
					    get_option(udp->socket.fd, IPPROTO_IPV6, IPV6_MTU));
}

unsigned int udp_socket_capacity(const struct udp_socket *udp, int buffer, unsigned int payload)
{
	return MAX(get_option(udp->socket.fd, SOL_SOCKET, buffer) / packet_charge(payload), 1);
}

/* How many packets fit one segmented send. All must have one size, but the last may be shorter. */
static size_t run_length(const struct udp_socket *udp, const struct iovec *packets, size_t count)
{
	size_t size = packets[0].iov_len, length = 1;

	count = MIN(MIN(count, udp->segments), MIN(WEIR_MAX_BATCH, MAX_SEGMENT_BYTES / size));
	while (length < count && packets[length - 1].iov_len == size &&
	       packets[length].iov_len <= size &&
	       (!udp->batch_slots ||
		batch_continues(&packets[length - 1], &packets[length], udp->batch_slots)))
		length++;
	return length;
}

/* The kernel copies one long piece faster than many. Returns how many pieces the packets make. */
static size_t join_neighbours(struct iovec *pieces, const struct iovec *packets, size_t count)
{
	struct iovec *last = pieces;

	*last = packets[0];
	for (size_t i = 1; i < count; i++) {
		if (last->iov_base + last->iov_len == packets[i].iov_base)
			last->iov_len += packets[i].iov_len;
		else
			*++last = packets[i];
	}
	return last + 1 - pieces;
}

static void send_messages(struct udp_socket *udp, struct mmsghdr *messages, size_t count)
{
	struct pollfd writable = { udp->socket.fd, POLLOUT, 0 };
	bool retried = false;

	for (size_t done = 0; done < count;) {
		int sent = sendmmsg(udp->socket.fd, messages + done, count - done, 0);

		if (sent > 0) {
			done += sent;
			retried = false;
		} else if (errno == EAGAIN) {
			if (!poll(&writable, 1, SEND_WAIT_MS))
				return;
		} else {
			/* The error may be left from an earlier packet's ICMP, so try once more. */
			udp->last_errno = errno;
			done += retried;
			retried = !retried;
		}
	}
}

void udp_socket_send(struct udp_socket *udp, const struct iovec *packets, size_t count)
{
	struct mmsghdr messages[UDP_SOCKET_BATCH];
	union control controls[UDP_SOCKET_BATCH];
	struct iovec pieces[UDP_SOCKET_BATCH], *piece = pieces;
	size_t used = 0;

	for (size_t first = 0, length; first < count; first += length, used++) {
		struct msghdr *message = &messages[used].msg_hdr;

		length = run_length(udp, packets + first, count - first);
		*message = (struct msghdr){ .msg_iov = piece,
					    .msg_iovlen = join_neighbours(piece, packets + first,
									  length) };
		piece += message->msg_iovlen;
		if (length == 1)
			continue;
		controls[used] = (union control){ 0 };
		message->msg_control = &controls[used];
		set_control(message, SOL_UDP, UDP_SEGMENT, &(uint16_t){ packets[first].iov_len },
			    sizeof(uint16_t));
	}
	send_messages(udp, messages, used);
}

void udp_socket_send_one(const struct udp_socket *udp, const void *packet, size_t length)
{
	if (send(udp->socket.fd, packet, length, 0) < 0)
		send(udp->socket.fd, packet, length, 0); /* as in send_messages() */
}

/* Notes an ECN mark, and returns the size of the packets that GRO has merged. */
static size_t read_control(struct udp_socket *udp, struct mmsghdr *message)
{
	int size = 0;

	for (struct cmsghdr *header = CMSG_FIRSTHDR(&message->msg_hdr); header;
	     header = CMSG_NXTHDR(&message->msg_hdr, header)) {
		if (header->cmsg_level == SOL_UDP && header->cmsg_type == UDP_GRO)
			memcpy(&size, CMSG_DATA(header), sizeof(size));
		else if (header->cmsg_level == IPPROTO_IP || header->cmsg_level == IPPROTO_IPV6)
			udp->marked |= IPTOS_ECN(*CMSG_DATA(header)) == IPTOS_ECN_CE;
	}
	/* Weir's packets are whole words. Cutting at any other size would misalign the pieces. */
	return size > 0 && size % sizeof(__u64) == 0 ? (size_t)size : message->msg_len;
}

bool udp_socket_receive(struct udp_socket *udp, udp_socket_receiver *receiver, void *context)
{
	struct mmsghdr messages[RECEIVE_BUFFERS];
	union control controls[RECEIVE_BUFFERS];
	struct iovec buffers[RECEIVE_BUFFERS];
	size_t longest = 1;
	int count;

	for (size_t i = 0; i < udp->most_messages; i++) {
		buffers[i] = (struct iovec){ udp->buffers + i * RECEIVE_BYTES, RECEIVE_BYTES };
		messages[i].msg_hdr = (struct msghdr){ .msg_iov = &buffers[i],
						       .msg_iovlen = 1,
						       .msg_control = &controls[i],
						       .msg_controllen = sizeof(controls[i]) };
	}
	count = recvmmsg(udp->socket.fd, messages, udp->most_messages, 0, NULL);
	if (count < 0 && errno != EAGAIN)
		udp->last_errno = errno;
	for (int i = 0; i < count; i++) {
		size_t total = messages[i].msg_len, size = read_control(udp, &messages[i]);

		for (size_t at = 0; at < total; at += size)
			receiver(context, udp->buffers + (size_t)i * RECEIVE_BYTES + at,
				 MIN(size, total - at));
		longest = MAX(longest, total);
	}
	if (udp->takes_turns && count > 0)
		udp->most_messages = MIN(RECEIVE_BYTES / longest, RECEIVE_BUFFERS);
	return count > 0;
}

/* Returns how many it has listed. */
static nfds_t list_unmuted(const struct udp_socket *sockets, unsigned int count, struct pollfd *fds)
{
	nfds_t listed = 0;

	for (unsigned int i = 0; i < count; i++)
		if (!sockets[i].muted)
			fds[listed++] = (struct pollfd){ sockets[i].socket.fd, POLLIN, 0 };
	return listed;
}

bool udp_sockets_wait(const struct udp_socket *sockets, unsigned int count, int wake_fd,
		      uint64_t deadline_ns)
{
	struct pollfd fds[1 + WEIR_MAX_STRIPES];

	fds[0] = (struct pollfd){ wake_fd, POLLIN, 0 };
	poll_until(fds, 1 + list_unmuted(sockets, count, fds + 1), deadline_ns);
	return fds[0].revents;
}

void udp_sockets_check(struct udp_socket *sockets, unsigned int count)
{
	struct pollfd fds[WEIR_MAX_STRIPES];
	const nfds_t listed = list_unmuted(sockets, count, fds);
	const bool tries_all = listed < 2 || poll(fds, listed, 0) < 0;

	for (unsigned int i = 0, at = 0; i < count; i++)
		sockets[i].readable = !sockets[i].muted && (tries_all || fds[at++].revents);
}
