/* SPDX-License-Identifier: MIT */
/* One request over netlink, and its replies. */
#pragma once

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include "control/sys/sys.h"

struct netlink_request {
	struct nlmsghdr header;
	char room[256];
};

typedef void netlink_reader(const struct nlmsghdr *message, void *context);

/* Returns the request's zeroed fixed part, of the given size. Attributes follow it. */
void *netlink_start(struct netlink_request *request, int type, int flags, size_t size);
/* Passes each reply to reader, which may be NULL. Returns a negative errno, with no sentence. */
int netlink_ask_bus(int bus, struct netlink_request *request, netlink_reader *reader,
		    void *context);

static inline int netlink_ask(struct netlink_request *request, netlink_reader *reader,
			      void *context)
{
	return netlink_ask_bus(NETLINK_ROUTE, request, reader, context);
}

/* An attribute after the message's fixed part of the given size, or NULL. */
const struct nlattr *netlink_attr(const struct nlmsghdr *message, size_t size, int type);
/* An attribute inside nest, which may be NULL. */
const struct nlattr *netlink_nested(const struct nlattr *nest, int type);

static inline __u32 netlink_u32(const struct nlattr *attr, __u32 fallback)
{
	return attr ? mnl_attr_get_u32(attr) : fallback;
}
