// SPDX-License-Identifier: MIT
#include "cli/serve/notify.h"

#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/error.h"
#include "common/util.h"

int notify_ready(void)
{
	static const char message[] = "READY=1";
	const char *name = getenv("NOTIFY_SOCKET");
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t length = name ? strlen(name) : 0;
	scoped_fd fd = -1;

	if (!length)
		return 0;
	if (!strchr("/@", *name) || length >= sizeof(address.sun_path))
		return fail(EINVAL, "NOTIFY_SOCKET is '%s', which names no UNIX socket; unset it",
			    name);
	memcpy(address.sun_path, name, length);
	if (*name == '@')
		address.sun_path[0] = '\0';

	fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || sendto(fd, message, strlen(message), 0, (struct sockaddr *)&address,
			     offsetof(struct sockaddr_un, sun_path) + length) < 0)
		return fail_errno("cannot reach the service manager at NOTIFY_SOCKET, %s", name);
	return 0;
}
