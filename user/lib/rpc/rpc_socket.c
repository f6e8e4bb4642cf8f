// SPDX-License-Identifier: MIT
#include "lib/rpc/rpc_socket.h"

#include "common/error.h"
#include "common/util.h"
#include "lib/base/sockets.h"

#define RECEIVE_BUFFER (4 << 20)

struct control {
	_Alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

static int open_socket(struct fork_safe_fd *opened, const struct weir_endpoint *endpoint)
{
	if (fork_safe_open(opened,
			   socket(addr_family(&endpoint->addr), SOCK_DGRAM | SOCK_CLOEXEC, 0)))
		return fail_errno("cannot make a socket for %s", endpoint_text(endpoint).text);
	/* A message's parts come in one burst. Without privileges, rmem_max caps the room. */
	if (set_option(opened->fd, SOL_SOCKET, SO_RCVBUFFORCE, RECEIVE_BUFFER))
		set_option(opened->fd, SOL_SOCKET, SO_RCVBUF, RECEIVE_BUFFER);
	return opened->fd;
}

int rpc_socket_listen(struct fork_safe_fd *opened, const struct weir_endpoint *endpoint,
		      bool reuse_port)
{
	union socket_address address;
	socklen_t length = endpoint_to_socket(endpoint, &address);
	bool v4 = address.any.sa_family == AF_INET;
	int fd = open_socket(opened, endpoint);

	if (fd < 0)
		return fd;
	if (set_option(fd, v4 ? SOL_IP : SOL_IPV6, v4 ? IP_PKTINFO : IPV6_RECVPKTINFO, 1) ||
	    set_option(fd, SOL_SOCKET, SO_REUSEPORT, reuse_port) || bind(fd, &address.any, length))
		return fail_errno("cannot listen on %s", endpoint_text(endpoint).text);
	return 0;
}

int rpc_socket_connect(struct fork_safe_fd *opened, const struct weir_endpoint *endpoint)
{
	union socket_address address;
	socklen_t length = endpoint_to_socket(endpoint, &address);
	int fd = open_socket(opened, endpoint);

	if (fd < 0)
		return fd;
	if (connect(fd, &address.any, length))
		return fail_errno("cannot reach %s", endpoint_text(endpoint).text);
	return 0;
}

static struct weir_addr read_local(const struct msghdr *message)
{
	const struct cmsghdr *control = CMSG_FIRSTHDR(message);
	const void *info = control ? CMSG_DATA(control) : NULL;

	if (!info)
		return (struct weir_addr){ 0 };
	if (control->cmsg_level == SOL_IP)
		return addr_from_bytes(AF_INET, &((const struct in_pktinfo *)info)->ipi_spec_dst);
	return addr_from_bytes(AF_INET6, &((const struct in6_pktinfo *)info)->ipi6_addr);
}

static void describe(struct rpc_datagram *datagram, const struct mmsghdr *message)
{
	const struct weir_rpc_hdr *hdr = &datagram->hdr;

	datagram->malformed = message->msg_len < sizeof(*hdr) ||
			      (message->msg_hdr.msg_flags & MSG_TRUNC) ||
			      hdr->magic != WEIR_RPC_MAGIC || hdr->part >= hdr->parts;
	datagram->length = datagram->malformed ? 0 : message->msg_len - sizeof(*hdr);
	datagram->path.local = read_local(&message->msg_hdr);
}

int rpc_socket_receive(int fd, struct rpc_datagram *batch)
{
	struct mmsghdr messages[RPC_BATCH];
	struct control controls[RPC_BATCH];
	struct iovec pieces[RPC_BATCH][2];
	int count;

	for (int i = 0; i < RPC_BATCH; i++) {
		pieces[i][0] = (struct iovec){ &batch[i].hdr, sizeof(batch[i].hdr) };
		pieces[i][1] = (struct iovec){ batch[i].payload, sizeof(batch[i].payload) };
		messages[i].msg_hdr = (struct msghdr){
			.msg_name = &batch[i].path.peer,
			.msg_namelen = sizeof(batch[i].path.peer),
			.msg_iov = pieces[i],
			.msg_iovlen = ARRAY_SIZE(pieces[i]),
			.msg_control = &controls[i],
			.msg_controllen = sizeof(controls[i]),
		};
	}
	count = recvmmsg(fd, messages, RPC_BATCH, MSG_DONTWAIT, NULL);
	if (count < 0)
		return errno == EAGAIN || errno == EINTR ? 0 : fail_errno("cannot receive");
	for (int i = 0; i < count; i++)
		describe(&batch[i], &messages[i]);
	return count;
}

static void follow_path(struct msghdr *message, const struct rpc_path *path,
			struct control *control)
{
	struct weir_endpoint local = { .addr = path->local };
	struct in6_pktinfo v6 = { 0 };
	union socket_address address;

	message->msg_name = (void *)&path->peer;
	message->msg_namelen = sizeof(path->peer);
	message->msg_control = control;
	if (path->peer.any.sa_family == AF_INET) {
		endpoint_to_socket(&local, &address);
		set_control(message, SOL_IP, IP_PKTINFO,
			    &(struct in_pktinfo){ .ipi_spec_dst = address.v4.sin_addr },
			    sizeof(struct in_pktinfo));
	} else {
		memcpy(&v6.ipi6_addr, &path->local, sizeof(v6.ipi6_addr));
		set_control(message, SOL_IPV6, IPV6_PKTINFO, &v6, sizeof(v6));
	}
}

int rpc_socket_send(int fd, const struct rpc_path *path, struct weir_rpc_hdr hdr, const void *data,
		    size_t length)
{
	struct iovec pieces[] = { { &hdr, sizeof(hdr) }, { 0 } };
	struct msghdr message = { .msg_iov = pieces, .msg_iovlen = length ? 2 : 1 };
	struct control control = { 0 };

	if (path)
		follow_path(&message, path, &control);
	hdr.magic = WEIR_RPC_MAGIC;
	hdr.parts = length ? howmany(length, WEIR_RPC_PART_BYTES) : 1;
	for (hdr.part = 0; hdr.part < hdr.parts; hdr.part++) {
		size_t offset = (size_t)hdr.part * WEIR_RPC_PART_BYTES;

		if (length)
			pieces[1] = (struct iovec){ (char *)data + offset,
						    MIN(length - offset, WEIR_RPC_PART_BYTES) };
		if (TEMP_FAILURE_RETRY(sendmsg(fd, &message, 0)) < 0)
			return fail_errno("cannot send");
	}
	return 0;
}
