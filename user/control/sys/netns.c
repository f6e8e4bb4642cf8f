// SPDX-License-Identifier: MIT
#include "control/sys/netns.h"

#include <fcntl.h>
#include <glob.h>
#include <linux/net_namespace.h>
#include <sched.h>
#include <sys/socket.h>

#include "control/sys/netlink.h"

uint64_t netns_cookie(void)
{
	scoped_fd fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	socklen_t length = sizeof(uint64_t);
	uint64_t cookie = 0;

	if (fd >= 0)
		getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &length);
	return cookie;
}

/* A negative netns stands for a new one. */
static bool call_in(int netns, bool (*work)(void *context), void *context)
{
	scoped_fd home = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
	bool result;

	if (home < 0 || (netns < 0 ? unshare(CLONE_NEWNET) : setns(netns, CLONE_NEWNET)))
		return false;
	result = work(context);
	/* Going on would change the wrong namespace's interfaces. */
	if (setns(home, CLONE_NEWNET))
		abort();
	return result;
}

bool netns_call(int netns, bool (*work)(void *context), void *context)
{
	return netns >= 0 && call_in(netns, work, context);
}

bool netns_call_in_new(bool (*work)(void *context), void *context)
{
	return call_in(-1, work, context);
}

/* Opens the first namespace that matches, among the named ones and those of processes. */
static int find_namespace(bool (*matches)(int netns, void *context), void *context,
			  struct netns_path *path)
{
	glob_t paths = { 0 };
	int found = -1;

	glob("/run/netns/*", GLOB_NOSORT, NULL, &paths);
	glob("/proc/[0-9]*/ns/net", GLOB_NOSORT | GLOB_APPEND, NULL, &paths);
	for (size_t i = 0; i < paths.gl_pathc && found < 0; i++) {
		scoped_fd fd = open(paths.gl_pathv[i], O_RDONLY | O_CLOEXEC);

		if (fd < 0 || !matches(fd, context))
			continue;
		found = take_fd(&fd);
		snprintf(path->text, sizeof(path->text), "%s", paths.gl_pathv[i]);
	}
	globfree(&paths);
	return found;
}

static bool is_own_cookie(void *cookie)
{
	return netns_cookie() == *(uint64_t *)cookie;
}

static bool has_cookie(int netns, void *cookie)
{
	return netns_call(netns, is_own_cookie, cookie);
}

bool netns_find(uint64_t cookie, struct netns_path *path)
{
	scoped_fd fd = find_namespace(has_cookie, &cookie, path);

	return fd >= 0;
}

static void take_id(const struct nlmsghdr *message, void *id)
{
	*(int *)id =
		(int)netlink_u32(netlink_attr(message, sizeof(struct rtgenmsg), NETNSA_NSID), -1);
}

static bool has_id(int netns, void *wanted)
{
	struct netlink_request request;
	int id = -1;

	netlink_start(&request, RTM_GETNSID, 0, sizeof(struct rtgenmsg));
	mnl_attr_put_u32(&request.header, NETNSA_FD, netns);
	return !netlink_ask(&request, take_id, &id) && id == *(int *)wanted;
}

int netns_open_id(int id, struct netns_path *path)
{
	return find_namespace(has_id, &id, path);
}
