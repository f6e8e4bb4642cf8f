// SPDX-License-Identifier: MIT
#include "control/sys/control_socket.h"

#include <netinet/udp.h>
#include <time.h>

#include <linux/errqueue.h>
#include <linux/filter.h>

union control {
	char bytes[256];
	struct cmsghdr alignment;
};

static int enable(int fd, int level, int name)
{
	const int on = 1;

	return setsockopt(fd, level, name, &on, sizeof(on));
}

int control_socket_open(int family, unsigned int port)
{
	const struct weir_endpoint any = { addr_from_bytes(family, &in6addr_any), port };
	scoped_fd fd = socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	union socket_address address;
	socklen_t length = endpoint_to_socket(&any, &address);

	if (fd < 0)
		return fail_errno("cannot open a UDP socket");
	if (family == AF_INET ?
		    enable(fd, IPPROTO_IP, IP_PKTINFO) || enable(fd, IPPROTO_IP, IP_RECVERR) :
		    enable(fd, IPPROTO_IPV6, IPV6_V6ONLY) ||
			    enable(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO) ||
			    enable(fd, IPPROTO_IPV6, IPV6_RECVERR))
		return fail_errno("cannot set up a UDP socket");
	if (bind(fd, &address.any, length))
		return fail_errno("cannot listen on UDP port %u (--port picks another)", port);
	return take_fd(&fd);
}

int control_socket_open_merger(unsigned int *port)
{
	scoped_fd fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	union socket_address address = { .any.sa_family = fd >= 0 ? AF_INET6 : AF_INET };
	struct sock_filter refuse = BPF_STMT(BPF_RET | BPF_K, 0);
	socklen_t length = sizeof(address);

	if (fd >= 0)
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int));
	else
		fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){ 1, &refuse },
		       sizeof(struct sock_fprog)) ||
	    enable(fd, SOL_UDP, UDP_GRO) || bind(fd, &address.any, length) ||
	    getsockname(fd, &address.any, &length))
		return fail_errno("cannot open a UDP socket to merge results on");
	*port = endpoint_from_socket(&address.any).port;
	return take_fd(&fd);
}

static const void *find_control(struct msghdr *message, int ipv4_type, int ipv6_type)
{
	for (struct cmsghdr *one = CMSG_FIRSTHDR(message); one; one = CMSG_NXTHDR(message, one))
		if ((one->cmsg_level == IPPROTO_IP && one->cmsg_type == ipv4_type) ||
		    (one->cmsg_level == IPPROTO_IPV6 && one->cmsg_type == ipv6_type))
			return CMSG_DATA(one);
	return NULL;
}

int control_socket_take_batches(int fd, bool take)
{
	return setsockopt(fd, SOL_UDP, UDP_GRO, &(int){ take }, sizeof(int)) ?
		       fail_errno("cannot set up a UDP socket") :
		       0;
}

ssize_t control_socket_receive_batch(int fd, void *buffer, size_t size, struct weir_path *path,
				     size_t *step)
{
	struct iovec data = { buffer, size };
	union socket_address peer;
	union control control;
	struct msghdr message = { &peer, sizeof(peer), &data, 1, &control, sizeof(control), 0 };
	ssize_t length = recvmsg(fd, &message, 0);
	const void *info = length < 0 ? NULL : find_control(&message, IP_PKTINFO, IPV6_PKTINFO);

	if (!info)
		return -1;
	*step = length;
	for (struct cmsghdr *one = CMSG_FIRSTHDR(&message); one; one = CMSG_NXTHDR(&message, one))
		if (one->cmsg_level == SOL_UDP && one->cmsg_type == UDP_GRO)
			*step = *(const int *)CMSG_DATA(one);
	*path = (struct weir_path){ .peer = endpoint_from_socket(&peer.any) };
	if (peer.any.sa_family == AF_INET)
		path->local.addr = addr_from_bytes(AF_INET, &((struct in_pktinfo *)info)->ipi_addr);
	else
		path->local.addr =
			addr_from_bytes(AF_INET6, &((struct in6_pktinfo *)info)->ipi6_addr);
	return length;
}

ssize_t control_socket_receive(int fd, void *buffer, size_t size, struct weir_path *path)
{
	return control_socket_receive_batch(fd, buffer, size, path, &(size_t){ 0 });
}

/* Returns the errno, or 0 if no error has come. Sets quoted's length to what ICMP quoted. */
static int receive_error(int fd, struct iovec *quoted, struct weir_endpoint *peer)
{
	union socket_address address = { 0 };
	union control control;
	struct msghdr message = {
		&address, sizeof(address), quoted, 1, &control, sizeof(control), 0
	};
	ssize_t length = recvmsg(fd, &message, MSG_ERRQUEUE);
	const struct sock_extended_err *error;

	if (length < 0)
		return 0;
	quoted->iov_len = length;
	*peer = endpoint_from_socket(&address.any);
	error = find_control(&message, IP_RECVERR, IPV6_RECVERR);
	return error ? (int)error->ee_errno : EIO;
}

int control_socket_receive_error(int fd, struct weir_endpoint *peer)
{
	return receive_error(fd, &(struct iovec){ 0 }, peer);
}

ssize_t control_socket_receive_refused(int fd, void *buffer, size_t size)
{
	struct iovec quoted = { buffer, size };
	struct weir_endpoint peer;
	int error = receive_error(fd, &quoted, &peer);

	if (!error)
		return -1;
	return error == ECONNREFUSED ? (ssize_t)quoted.iov_len : 0;
}

static void put_control(struct msghdr *message, int level, int type, const void *value, size_t size)
{
	struct cmsghdr *header = CMSG_FIRSTHDR(message);

	*header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(size),
				    .cmsg_level = level,
				    .cmsg_type = type };
	memcpy(CMSG_DATA(header), value, size);
	message->msg_controllen = CMSG_SPACE(size);
}

void control_socket_send(int fd, const void *bytes, size_t length, const struct weir_path *path)
{
	struct iovec data = { (void *)bytes, length };
	union socket_address peer, local;
	union control control = { 0 };
	struct msghdr message = { &peer,    endpoint_to_socket(&path->peer, &peer),
				  &data,    1,
				  &control, sizeof(control),
				  0 };

	endpoint_to_socket(&path->local, &local);
	if (local.any.sa_family == AF_INET)
		put_control(&message, IPPROTO_IP, IP_PKTINFO,
			    &(struct in_pktinfo){ .ipi_spec_dst = local.v4.sin_addr },
			    sizeof(struct in_pktinfo));
	else
		put_control(&message, IPPROTO_IPV6, IPV6_PKTINFO,
			    &(struct in6_pktinfo){ .ipi6_addr = local.v6.sin6_addr },
			    sizeof(struct in6_pktinfo));
	/* A send fails once, and sends nothing, if an earlier datagram met an ICMP error. */
	if (sendmsg(fd, &message, 0) < 0)
		sendmsg(fd, &message, 0);
}
