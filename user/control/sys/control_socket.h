/* SPDX-License-Identifier: MIT */
/* The controller's UDP socket for one IP version. It answers from the address that was asked. */
#pragma once

#include <sys/types.h>

#include "layout.h"

/* Returns the socket, or -EAFNOSUPPORT if the host lacks that version. */
int control_socket_open(int family, unsigned int port);
/* Returns the datagram's length and sets both ends of path but the local port; or -1 if none. */
ssize_t control_socket_receive(int door, void *buffer, size_t size, struct weir_path *path);
/* Returns what ICMP quoted of a datagram sent to a closed port, 0 for other errors, -1 if none. */
ssize_t control_socket_receive_refused(int door, void *buffer, size_t size);
/* Returns the errno that a datagram to peer has met, or 0 if no error has come. */
int control_socket_receive_error(int door, struct weir_endpoint *peer);
void control_socket_send(int door, const void *bytes, size_t length, const struct weir_path *path);

/* A socket on a free port that takes no packet. GRO merges only packets for a socket that asks. */
int control_socket_open_merger(unsigned int *port);
