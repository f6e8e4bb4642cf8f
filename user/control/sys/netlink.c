// SPDX-License-Identifier: MIT
#include "control/sys/netlink.h"

/* The most that the kernel puts into one datagram of a dump. */
#define REPLY_BYTES 32768

struct dispatch {
	netlink_reader *reader;
	void *context;
};

void *netlink_start(struct netlink_request *request, int type, int flags, size_t size)
{
	memset(request, 0, sizeof(*request));
	mnl_nlmsg_put_header(request);
	request->header.nlmsg_type = type;
	request->header.nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
	return mnl_nlmsg_put_extra_header(&request->header, size);
}

static int dispatch_reply(const struct nlmsghdr *message, void *context)
{
	const struct dispatch *dispatch = context;

	if (dispatch->reader)
		dispatch->reader(message, dispatch->context);
	return MNL_CB_OK;
}

int netlink_ask_bus(int bus, struct netlink_request *request, netlink_reader *reader, void *context)
{
	struct mnl_socket *socket = mnl_socket_open2(bus, SOCK_CLOEXEC);
	struct dispatch dispatch = { reader, context };
	__u32 reply[REPLY_BYTES / sizeof(__u32)];
	ssize_t result;

	if (!socket)
		return -errno;
	result = mnl_socket_sendto(socket, request, request->header.nlmsg_len);
	while (result > 0 && (result = mnl_socket_recvfrom(socket, reply, sizeof(reply))) > 0)
		result = mnl_cb_run(reply, result, 0, 0, dispatch_reply, &dispatch);
	result = result < 0 ? -errno : 0;
	mnl_socket_close(socket);
	return (int)result;
}

const struct nlattr *netlink_attr(const struct nlmsghdr *message, size_t size, int type)
{
	const struct nlattr *attr;

	mnl_attr_for_each(attr, message, size)
		if (mnl_attr_get_type(attr) == type)
			return attr;
	return NULL;
}

const struct nlattr *netlink_nested(const struct nlattr *nest, int type)
{
	const struct nlattr *attr;

	if (!nest)
		return NULL;
	mnl_attr_for_each_nested(attr, nest)
		if (mnl_attr_get_type(attr) == type)
			return attr;
	return NULL;
}
