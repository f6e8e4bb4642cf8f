/* SPDX-License-Identifier: MIT */
/* The controller's UDP socket for one IP version. It answers from the address that was asked. */
#pragma once

#include "control/sys/sys.h"
#include "layout.h"

/* Returns the socket, or -EAFNOSUPPORT if the host lacks that version. */
int control_socket_open(int family, unsigned int port);
/* Returns a datagram's length, or -1 if none waits. Sets both ends of path but the local port. */
ssize_t control_socket_receive(int fd, void *buffer, size_t size, struct weir_path *path);
/*
 * Has GRO merge what comes to the socket's port, which it does only if a socket asks. That is how
 * weir_batch gets batches from a NIC. The socket must then be read with the function below.
 */
int control_socket_take_batches(int fd, bool take);
/* As control_socket_receive(). Sets step to the length of each of its datagrams but the last. */
ssize_t control_socket_receive_batch(int fd, void *buffer, size_t size, struct weir_path *path,
				     size_t *step);
/*
 * Takes the next ICMP error, or returns -1 if there is none. If it says that a port is closed, this
 * returns as much of the refused datagram as it quotes. For any other error it returns 0.
 */
ssize_t control_socket_receive_refused(int fd, void *buffer, size_t size);
/* Takes the next ICMP error, and returns its errno and peer. Returns 0 if there is none. */
int control_socket_receive_error(int fd, struct weir_endpoint *peer);
void control_socket_send(int fd, const void *bytes, size_t length, const struct weir_path *path);

/*
 * Opens a socket on a free port that discards every packet. It exists because GRO merges UDP
 * packets only for a port whose socket asks for that, and results are sent to this port to be
 * merged.
 */
int control_socket_open_merger(unsigned int *port);
