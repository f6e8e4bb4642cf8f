/* SPDX-License-Identifier: MIT */
/*
 * A child of the controller that opens local servers' sockets for it. That takes CAP_SYS_PTRACE,
 * which is as good as root, so it is kept from the process that reads the network. The helper
 * serves only this one kind of request, and ends when the controller does.
 */
#pragma once

#include "control/sys/sys.h"

/* Returns once confine has succeeded in the child. */
int socket_helper_start(int (*confine)(void));
/* As sockets_open() for up to WEIR_MAX_QUEUES sockets, through the helper if one was started. */
int socket_helper_open_sockets(const struct weir_endpoint *endpoint, int *fds);
