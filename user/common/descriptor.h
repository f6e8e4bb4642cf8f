/* SPDX-License-Identifier: MIT */
/* Passes a file descriptor to another process, along with a message on a Unix socket. */
#pragma once

#include <sys/socket.h>

/* As send(). With fd below 0, it passes none. */
ssize_t send_with_fd(int socket, const void *bytes, size_t length, int flags, int fd);
/* As recv(). It leaves *fd alone if none came, and with fd NULL it accepts none. */
ssize_t recv_with_fd(int socket, void *bytes, size_t length, int flags, int *fd);
