/* SPDX-License-Identifier: MIT */
/* Socket helpers that the UDP transport and the RPC library share. */
#pragma once

#include <string.h>
#include <sys/socket.h>

static inline int set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value));
}

/* Writes one control message into the zeroed buffer that message->msg_control points to. */
static inline void set_control(struct msghdr *message, int level, int type, const void *info,
			       size_t size)
{
	struct cmsghdr *control = message->msg_control;

	*control = (struct cmsghdr){ CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type };
	memcpy(CMSG_DATA(control), info, size);
	message->msg_controllen = CMSG_SPACE(size);
}
