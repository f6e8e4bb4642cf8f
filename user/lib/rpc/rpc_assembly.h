/* SPDX-License-Identifier: MIT */
/* Putting messages together from their parts, in bounded memory, without sockets or clocks. */
#pragma once

#include "common/util.h"
#include "lib/rpc/rpc_socket.h"

/* Past either limit, the oldest unfinished message is given up. */
#define RPC_ASSEMBLY_MESSAGES 256
#define RPC_ASSEMBLY_PARTS    8192
#define RPC_ASSEMBLY_NS	      NS_PER_S

struct rpc_message {
	struct rpc_message *next;
	struct rpc_path path;
	struct weir_rpc_hdr hdr;
	size_t length;
	_Alignas(max_align_t) uint8_t data[];
};

/* All zeros is an empty one. */
struct rpc_assembly {
	struct rpc_partial *partials[RPC_ASSEMBLY_MESSAGES]; /* oldest first */
	unsigned int count, parts;
	uint64_t given_up;
};

/*
 * Takes a well-formed datagram. If that completes a message, *whole is it, for the caller to free,
 * and otherwise NULL. Gives -EBADMSG if it contradicts the earlier parts, or -ENOMEM.
 */
int rpc_assembly_add(struct rpc_assembly *assembly, const struct rpc_datagram *datagram,
		     uint64_t now, struct rpc_message **whole);
/* Gives up the messages begun RPC_ASSEMBLY_NS or more before now. */
void rpc_assembly_expire(struct rpc_assembly *assembly, uint64_t now);
void rpc_assembly_clear(struct rpc_assembly *assembly);
