/* SPDX-License-Identifier: MIT */
/* RPC datagrams, in and out of a UDP socket. */
#pragma once

#include <weir/rpc.h>

#include "common/address.h"
#include "lib/base/fork_safe_fd.h"
#include "rpc_wire.h"

#define RPC_BATCH 16

/* The way back to a sender. */
struct rpc_path {
	union socket_address peer;
	struct weir_addr local; /* what it asked for, which a wildcard socket must be told */
};

struct rpc_datagram {
	struct weir_rpc_hdr hdr;
	uint8_t payload[WEIR_RPC_PART_BYTES];
	size_t length; /* of the payload */
	bool malformed;
	struct rpc_path path;
};

/* Close the socket whether or not these succeed. */
int rpc_socket_listen(struct private_fd *opened, const struct weir_endpoint *endpoint,
		      bool reuse_port);
int rpc_socket_connect(struct private_fd *opened, const struct weir_endpoint *endpoint);

/* Returns how many datagrams were waiting, up to RPC_BATCH, or a negative errno. Never waits. */
int rpc_socket_receive(int fd, struct rpc_datagram *batch);

/* Sends data in as many parts as it needs. path is NULL on a connected socket. */
int rpc_socket_send(int fd, const struct rpc_path *path, struct weir_rpc_hdr hdr, const void *data,
		    size_t length);
