/* SPDX-License-Identifier: MIT */
/*
 * The RPC library of <weir/rpc.h>. A message travels as up to 255 datagrams, called its parts. The
 * client sends a request once, and waits for the reply. The server reads ahead of its workers, so
 * that it can bounce a waiting request or decline a clone, as the box's scheduler expects.
 *
 *   rpc_socket       this module: datagrams in and out of a UDP socket
 *   rpc_assembly     puts the parts of a message together
 *   rpc_client       the client's public calls
 *   rpc_worker_pool  one socket's waiting requests, and which worker runs which
 *   rpc_server       the server's public calls, which arrange the pools and run the workers
 */
#pragma once

#include <weir/rpc.h>

#include "common/address.h"
#include "lib/base/fork_safe_fd.h"
#include "rpc_wire.h"

#define RPC_BATCH 16

/* The way back to a sender. */
struct rpc_path {
	union socket_address peer;
	struct weir_addr
		local; /* the address that it asked, from which a wildcard socket must reply */
};

struct rpc_datagram {
	struct weir_rpc_hdr hdr;
	uint8_t payload[WEIR_RPC_PART_BYTES];
	size_t length; /* of the payload */
	bool malformed;
	struct rpc_path path;
};

/* Close the socket whether or not these succeed. */
int rpc_socket_listen(struct fork_safe_fd *opened, const struct weir_endpoint *endpoint,
		      bool reuse_port);
int rpc_socket_connect(struct fork_safe_fd *opened, const struct weir_endpoint *endpoint);

/* Returns how many datagrams were waiting, up to RPC_BATCH, or a negative errno. Never waits. */
int rpc_socket_receive(int fd, struct rpc_datagram *batch);

/* Sends data in as many parts as it needs. path is NULL on a connected socket. */
int rpc_socket_send(int fd, const struct rpc_path *path, struct weir_rpc_hdr hdr, const void *data,
		    size_t length);
